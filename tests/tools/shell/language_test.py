"""Statements, values, names and errors."""

import re

from driver import DOCS, ShellTest


class Statements(ShellTest):
    def test_values(self) -> None:
        cases = {
            "ones({2}, kInt64)": "tensor([1, 1], int64[2])",
            "ones({2}).add_(1).sizes()": "[2]",
            "ones({2}).device()": "cpu",
            "0.1 + 0.2": "0.30000000000000004",
            "uint8_t{65}": "65",
            "'a'": "'a'",
            'std::string("a\\n")': '"a\\n"',
            "std::vector{1, 2}": "{1, 2}",
            'std::map<std::string, bool>{{"a", true}}': '{("a", true)}',
            "std::optional<int>()": "nullopt",
            "[] {}": "<function>",
            'find_op("relu")': "op relu",
            "Opaque()": "<Opaque>",
            "Printable()": "printed",
            "int first = 1": "1",
        }
        types = """struct Opaque {}; struct Printable {};
            std::ostream& operator<<(std::ostream& out, Printable) { return out << "printed"; }
            manual_seed(1)
            "not printed";
        """
        self.check(types + "\n".join(cases), list(cases.values()))

    def test_where_statements_end(self) -> None:
        source = r"""
            int n = 1 +   // { in a comment
              2;
            auto text = R"x(} ;
            ")x"; /* (
            */ text
            if (n == 0) n = 5;
            else if (n == 3)
              n = 1'000;
            do { ++n; }
            while (n < 1002)
            n
              - 2
            -n
            int twice(int k)
            {
              return 2 * k;
            } twice(4)
            template <class T>
            T same(T value) { return value; }
            try { throw Error("thrown"); }
            catch (const Error& error) { std::cout << same(error.what()) << '\n'; }
            #define SUM(a, b) \
              (a + b)
            #ifdef SUM
            #include <rote/optim.h>
            #endif
            SUM(1, 2)
        """
        quoted = '"} ;\\n            \\""'
        self.check(source, [quoted, "1000", "-1002", "8", "thrown", "3"])

    def test_declarations_and_similar_expressions(self) -> None:
        source = """
            int a = 2, b = a + 1, c[2] = {4, 5};
            std::pair<int, int> p{a, b}, *q = &p;
            auto [low, high] = std::tuple<int, int, int>(1, 2, 3) == std::tuple(1, 2, 3) ? *q : p;
            static const auto add = [&](int k) { return k + high; };
            constexpr int kTwo = 2; const int kOne = 1;
            int (*pointer)(int) = [](int k) { return -k; };
            a * b
            a < b && c[1] > a
            M_PI * a > 6
            add(low) + pointer(1)
            std::array<int, kTwo + kOne>{}
            Tensor later(Tensor);
            Tensor early(Tensor x) { return later(x); }
            Tensor later(Tensor x) { return x + 1; }
            early(ones({})).item<int>()
            struct Key { int id() const; };
            int Key::id() const { return 9; }
            template <> struct std::hash<Key> { size_t operator()(Key k) const { return k.id(); } };
            std::hash<Key>()({})
        """
        self.check(source, ["6", "true", "true", "4", "{0, 0, 0}", "2", "9"])


class Names(ShellTest):
    def test_anything_can_be_defined_again(self) -> None:
        source = """
            int x = 1;
            struct S { int v = 1; };
            int f(S s) { return s.v; }
            int f(double) { return -1; }
            int old_x() { return x; }
            std::string x = "two";
            int f(int) { return -2; }
            std::tuple(x, old_x(), f(S()), f(0.5), f(0))
            int f(S s) { return s.v + 10; }
            f(S())
            struct S { int v = 2; };
            using T = int; using T = char;
            enum E { kA }; int kA = 4;
            auto f = 3;
            std::tuple(sizeof(T), kA, f)
        """
        printed = ['("two", 1, 1, -1, -2)', "11", "(1, 4, 3)"]
        self.check(source, printed)

    def test_user_names_shadow_rote_and_libc(self) -> None:
        source = """
            int mean = 1, y1 = 2, index = 3, data = 4;
            mean + y1 + index + data
            data::LoaderOptions{.batch_size = 5}.batch_size
            sqrt(4.0)
        """
        self.check(source, ["10", "5", "2"])

    def test_the_standard_library_shadows_no_function(self) -> None:
        reference = (DOCS / "reference.md").read_text(encoding="utf-8")
        names = set(re.findall(r"^\| `(\w+)\(", reference, re.MULTILINE)) - {"std"}
        self.assertIn("stack", names)
        calls = " ".join(f"{name}(t);" for name in sorted(names))
        source = f"""
            template <class T> void call_all(T t) {{ {calls} }}
            max(arange(2), 1 - arange(2))
        """
        self.check(source, ["tensor([1, 1], int64[2])"])

    def test_an_op_can_be_defined_again(self) -> None:
        source = """
            define_op("mine", "First.");
            define_op("mine", "Second.");
            find_op("mine").description()
            try { define_op("add", "Mine."); } catch (const Error&) { std::cout << "kept\\n"; }
        """
        self.check(source, ['"Second."', "kept"])

    def test_fuse_and_capture_work(self) -> None:
        source = """
            auto twice = fuse([](const Tensor& x) { return (x + x).relu(); });
            auto step = capture([](const Tensor& x) { return twice(x).sum(); });
            for (int i = 0; i < 3; ++i) step(ones({2}));
            step(full({2}, 2.0)).item<int>()
        """
        self.check(source, ["8"])

    def test_a_module_and_an_op_train(self) -> None:
        source = """
            const Op& cube = define_op("cube", "Cubes.")
                .input("x", "A tensor.")
                .kernel({.dtypes = {kFloat32}, .run = [](const KernelArgs& args) {
                  for (int64_t i = 0; i < args.output().numel(); ++i)
                    args.out<float>()[i] = std::pow(args.in<float>(0)[i], 3);
                }})
                .gradient({Saved::input(0)}, [](const Backward& b) {
                  b.set(0, 3 * b.input(0).square() * b.grad());
                });
            struct Root : nn::Module {
              Tensor value = register_parameter("value", ones({2}));
              Tensor forward() const { return call(cube, {value}); }
            };
            Root root
            optim::SGD sgd(root.parameters(), {.lr = 0.002});
            for (int step = 0; step < 200; ++step) {
              sgd.zero_grad();
              (root.forward() - 8).square().sum().backward();
              sgd.step();
            }
            std::round(1000 * root.value[0].item<double>())
            :help cube
        """
        help_text = ["op cube: Cubes.", "inputs:", "  x: A tensor.", "outputs:"]
        self.check(source, ["Root", "2 parameters", "2000", *help_text, "  out: The result."])


class Errors(ShellTest):
    def test_a_compile_error_is_three_lines(self) -> None:
        source = """1
            matmull(1, 2)
            struct S {}; std::vector<S> all(2);
            std::sort(all.begin(), all.end());
        """
        self.assertEqual(
            self.pipe(source).stderr.splitlines(),
            [
                "<stdin>:2: error: use of undeclared identifier 'matmull'; did you mean 'matmul'?",
                "  matmull(1, 2)",
                "  ^",
                "<stdin>:4: error: invalid operands to binary expression ('S' and 'S')",
                "  std::sort(all.begin(), all.end());",
                "       ^",
            ],
        )

    def test_a_failed_definition_changes_nothing(self) -> None:
        source = """
            auto x = ones({2}); int f() { return 1; } struct S { int v = 3; };
            auto x = matmul(x0, x0);
            auto x = ones({2}).view({3});
            int f() { return missing; }
            struct S { Missing v; };
            auto fresh = ones({2}).view({3});
            fresh
            std::ranges::max(std::vector{1, 2}) + missing
            x.numel() + f() + S().v + std::ranges::max(std::vector{1, 2})
        """
        undeclared = "use of undeclared"
        errors = [undeclared, "view", undeclared, "unknown type", "view", undeclared, undeclared]
        self.check(source, ["8"], errors)

    def test_the_shell_survives_exceptions_and_crashes(self) -> None:
        source = """
            int kept = 7, zero = 0, *null = nullptr;
            std::vector<int>().at(0)
            throw 1;
            *null
            kept / zero
            int deep(int n) { return n < 0 ? 0 : deep(n + 1) * deep(n + 2); }
            deep(0)
            abort()
            int absent();
            absent()
            int main() { return 3; }
            kept
        """
        crash = "the code crashed: "
        errors = ["vector::", "uncaught exception of type int", crash + "a bad pointer"]
        errors += [crash + "an integer", crash + "a bad pointer", crash + "it aborted"]
        self.check(source, ["7"], [*errors, "absent() is declared but", "main returned 3"])

    def test_unbalanced_input(self) -> None:
        source = 'abs(1;\n}\nputs("open);\n1 + 1\nfor (;;) {\n'
        errors = ["expected ')'", "a bracket is closed", "expected", "the input ends"]
        self.check(source, ["2"], errors)
