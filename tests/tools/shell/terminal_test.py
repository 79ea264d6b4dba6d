"""Editing, completion and Ctrl-C, through a pseudo-terminal."""

from driver import CONTINUATION, PROMPT, ShellTest, Terminal

UP, LEFT, HOME, CLEAR, SEARCH = "\x1b[A", "\x1b[D", "\x01", "\x15", "\x12"
CTRL_C, CTRL_D = "\x03", "\x04"
ANNOUNCE = 'std::cout << "started" << std::endl;'
BLOCK = ["auto y = arange(3.0)", "\t.square()", "\t.sum();", "y.item<int>()"]


def wait_for_start(terminal: Terminal, first_row: int) -> None:
    terminal.wait_until(lambda: terminal.text(first_row).endswith("started"))


def interrupt(terminal: Terminal, code: str) -> str:
    row = terminal.screen.cursor.y + 1
    terminal.press(code + "\r")
    wait_for_start(terminal, row)
    return terminal.press_for_prompt(CTRL_C)


class Editing(ShellTest):
    def test_cursor_keys_and_ctrl_d(self) -> None:
        terminal = self.prompt()
        self.assertEqual(terminal.enter(f"* 7{LEFT}1{HOME}2 "), "34")
        self.assertEqual(terminal.enter('"größe"'), '"größe"')
        self.assertEqual(terminal.enter("std::cout << 5;"), "5")
        self.assertIn("undeclared", terminal.enter("mistake"))
        terminal.press(CTRL_D)
        self.assertEqual(terminal.wait_for_exit(), 0)

    def test_history_keeps_blocks_and_persists(self) -> None:
        terminal = self.prompt()
        terminal.enter("6 *")
        self.assertEqual(terminal.current_line(), CONTINUATION)
        self.assertEqual(terminal.enter("7"), "42")
        terminal.enter("100 + 1")
        terminal.press("exit\r")
        self.assertEqual(terminal.wait_for_exit(), 0)
        terminal = self.prompt()
        self.assertEqual(terminal.press_for_prompt(UP * 3 + "\r", lines=2), "42")
        self.assertTrue(terminal.enter(SEARCH + "100").endswith("101"))

    def test_bracketed_paste_waits_for_enter(self) -> None:
        terminal = self.prompt()
        terminal.press("\x1b[200~" + "\r".join(BLOCK) + "\x1b[201~")
        terminal.wait_for_line(BLOCK[-1])
        self.assertEqual(terminal.enter(" + 1"), "6")

    def test_unbracketed_paste(self) -> None:
        terminal = self.prompt()
        terminal.press("\r".join(BLOCK) + "\r")
        terminal.wait_until(lambda: terminal.text().endswith("\n5"))
        self.assertNotIn("error", terminal.text())

    def test_completion(self) -> None:
        (self.directory / "two words.cpp").touch()
        terminal = self.prompt()
        terminal.enter("auto weights = ones({2}); nn::Linear layer(1, 2); int calls = 0;")
        terminal.enter("struct Own { int visible; private: int vital; } ; Own own;")
        terminal.enter("Tensor counted() { ++calls; return weights; }")
        for typed, completed in [
            ("1 + weig", "1 + weights"),
            ("randpe", "randperm"),
            ("TensorOp", "TensorOptions"),
            ("nn::LayerNormO", "nn::LayerNormOptions"),
            ("nn::LeakyR", "nn::LeakyReLU"),
            ("weights.unsquee", "weights.unsqueeze"),
            ("counted().ite", "counted().item"),
            ("layer.named_p", "layer.named_parameters"),
            ("layer.weight.sum(0).backw", "layer.weight.sum(0).backward"),
            ("own.vi", "own.visible"),
            (":cac", ":caches"),
            (":help conv_transpose2", ":help conv_transpose2d"),
            (":load two", ":load two words.cpp"),
        ]:
            terminal.press(f"{CLEAR}{typed}\t")
            terminal.wait_for_line(f"{PROMPT} {completed}")
        terminal.press(f"{CLEAR}randin\t\t")
        terminal.wait_until(lambda: terminal.text().split()[-2:] == ["randint", "randint_like"])
        self.assertEqual(terminal.enter(f"{CLEAR}calls"), "0")

    def test_an_image_is_in_colour(self) -> None:
        terminal = self.prompt()
        drawn = terminal.enter(":image tensor({1, 0, 0, 0, 0, 1}).view({3, 2, 1})")
        self.assertEqual(drawn, "▀")
        cell = terminal.screen.buffer[terminal.screen.cursor.y - 1][0]
        self.assertEqual((cell.fg, cell.bg), ("ff0000", "0000ff"))

    def test_the_prompt_after_a_script(self) -> None:
        (self.directory / "start.cpp").write_text("int answer = 42;")
        self.assertEqual(self.prompt("-i", "start.cpp").enter("answer"), "42")


class CtrlC(ShellTest):
    def test_drops_unfinished_input(self) -> None:
        terminal = self.prompt()
        terminal.enter("for (;;) {")
        terminal.press("half a line")
        terminal.wait_for_line(f"{CONTINUATION} half a line")
        terminal.press_for_prompt(CTRL_C)
        self.assertEqual(terminal.enter("1 + 1"), "2")

    def test_unwinds_a_training_loop(self) -> None:
        terminal = self.prompt()
        terminal.enter("nn::Linear net(256, 256); optim::SGD sgd(net.parameters(), {.lr = 0.01});")
        terminal.enter("auto x = randn({256, 256}); auto held = std::make_shared<int>();")
        terminal.enter("double loss() { return net(x).square().mean().item<double>(); }")
        terminal.enter("double before = loss();")
        terminal.enter("void step() { sgd.zero_grad(); net(x).square().mean().backward();")
        terminal.enter("sgd.step(); }")
        loop = f"{{ auto copy = held; step(); {ANNOUNCE} while (true) step(); }}"
        self.assertEqual(interrupt(terminal, loop), "interrupted")
        self.assertEqual(terminal.enter("held.use_count()"), "1")
        self.assertEqual(terminal.enter("step(); loss() < before"), "true")

    def test_stops_code_that_calls_no_op(self) -> None:
        terminal = self.prompt()
        terminal.enter("int kept = 7; std::string s;")
        for loop in [
            "while (true) {}",
            "while (true) std::string(99, 'a');",
            "while (true) std::this_thread::sleep_for(std::chrono::hours(1));",
            "std::cin >> s;",
        ]:
            with self.subTest(loop):
                terminal.enter(f"void wait() {{ {loop} }}")
                code = f"{{ NoGradGuard off; {ANNOUNCE} wait(); }}"
                self.assertEqual(interrupt(terminal, code), "interrupted")
        terminal.enter(f"int endless() {{ {ANNOUNCE} while (true) {{}} }}")
        self.assertEqual(interrupt(terminal, "int kept = endless();"), "interrupted")
        self.assertEqual(terminal.enter("kept"), "7")
        self.assertEqual(terminal.enter("GradMode::is_enabled()"), "true")
        self.assertEqual(terminal.enter("ones({2}).sum().item<int>()"), "2")

    def test_twice_stops_a_loop_that_swallows_exceptions(self) -> None:
        terminal = self.prompt()
        terminal.enter(f"void work() {{ {ANNOUNCE} while (true) ones({{1}}).exp(); }}")
        terminal.press('try { work(); } catch (...) { puts("caught"); while (true) {} }\r')
        wait_for_start(terminal, 0)
        terminal.press(CTRL_C)
        terminal.wait_until(lambda: terminal.text().endswith("caught"))
        self.assertEqual(terminal.press_for_prompt(CTRL_C), "interrupted")

    def test_ends_a_script(self) -> None:
        (self.directory / "loop.cpp").write_text(f'{{ {ANNOUNCE} for (;;) {{}} }}\n"not reached"')
        terminal = self.start("loop.cpp")
        wait_for_start(terminal, 0)
        terminal.press(CTRL_C)
        self.assertEqual(terminal.wait_for_exit(), 130)
        self.assertEqual(terminal.process.before.split(), ["^C", "interrupted"])
