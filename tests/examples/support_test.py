"""Tests the examples' tokenizer, and their downloader against a loopback server."""

import json
import random
import subprocess
import sys
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

DRIVER = sys.argv.pop(1)
CONTENT = random.Random(1).randbytes(100_000)


class DriverTest(unittest.TestCase):
    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_driver(self, *arguments: str, **environment: str) -> str:
        result = subprocess.run(
            [DRIVER, *arguments], env=environment, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return result.stdout


class TokenizerTest(DriverTest):
    # The vocabulary writes a space as Ġ and a newline as Ċ.
    VOCABULARY = ("a", "b", "Ġ", "Ċ", "ĊĊ", "aa", "ab", "aab")

    def encode(self, text: str, *added: dict[str, Any], **settings: Any) -> list[str]:
        tokens = [*self.VOCABULARY, *(token["content"] for token in added)]
        model = {
            "vocab": {token: index for index, token in enumerate(self.VOCABULARY)},
            "merges": ["Ċ Ċ", ["a", "a"], "a b", "aa b"],
        }
        added_tokens = [token | {"id": tokens.index(token["content"])} for token in added]
        json_path, text_path = self.directory / "tokenizer.json", self.directory / "text"
        json_path.write_text(json.dumps({"model": model, "added_tokens": added_tokens} | settings))
        text_path.write_text(text)
        output = self.run_driver("encode", str(json_path), str(text_path))
        return [tokens[int(index)] for index in output.split()]

    def test_added_tokens_split_the_text_first(self) -> None:
        end = "<|endoftext|>"
        self.assertEqual(self.encode(f"a\n\n{end}b", {"content": end}), ["a", "ĊĊ", end, "b"])
        self.assertEqual(self.encode("a\n\nb"), ["a", "Ċ", "Ċ", "b"])

    def test_the_longest_added_token_matches(self) -> None:
        tokens = self.encode("a[x]b[x]", {"content": "[x]"}, {"content": "[x]b"})
        self.assertEqual(tokens, ["a", "[x]b", "[x]"])

    def test_added_tokens_strip_spaces(self) -> None:
        left = self.encode("a \n[x] b", {"content": "[x]", "lstrip": True})
        self.assertEqual(left, ["a", "[x]", "Ġ", "b"])
        right = self.encode("a [x] \nb", {"content": "[x]", "rstrip": True})
        self.assertEqual(right, ["a", "Ġ", "[x]", "b"])

    def test_a_long_word_is_not_split(self) -> None:
        self.assertEqual(self.encode("b" + "a" * 100_000 + "b"), ["b", *["aa"] * 49_999, "aab"])

    def test_other_algorithms_are_rejected(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "/normalizer must be null"):
            self.encode("a", normalizer={"type": "Lowercase"})
        with self.assertRaisesRegex(RuntimeError, "/single_word must be false"):
            self.encode("a", {"content": "[x]", "single_word": True})


class DownloadTest(DriverTest):
    def fetch(self, *faults: str) -> list[int]:
        """Serves one fault for each GET request. Returns the requested offsets."""
        remaining_faults = list(faults)
        offsets = []

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_: Any) -> None:
                pass

            def respond(self, status: int, headers: dict[str, object]) -> None:
                is_authorized = self.headers["Authorization"] == "Bearer example"
                self.send_response(status if is_authorized else 401)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()

            def do_HEAD(self) -> None:
                self.respond(200, {"Content-Length": len(CONTENT), "ETag": '"1"'})

            def do_GET(self) -> None:
                offsets.append(int(self.headers.get("Range", "bytes=0-")[6:-1]))
                fault = remaining_faults.pop(0) if remaining_faults else ""
                if fault.isdigit():
                    self.respond(int(fault), {"Content-Length": 0})
                    return
                start = 0 if fault == "no range" else offsets[-1]
                body = CONTENT[start:]
                headers: dict[str, object] = {}
                if fault != "no length":
                    headers["Content-Length"] = len(body)
                if start > 0:
                    headers["Content-Range"] = f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}"
                self.respond(206 if start > 0 else 200, headers)
                if fault == "stall":
                    self.rfile.read(1)  # Returns when the client disconnects.
                else:
                    self.wfile.write(body[:1000] if fault else body)

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                path = self.run_driver(
                    *("fetch", "owner/model", "weights"),
                    HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
                    HF_HOME=str(self.directory),
                    HF_TOKEN="example",
                    HF_HUB_DOWNLOAD_TIMEOUT="1",
                )
            finally:
                server.shutdown()
        self.assertEqual(list(self.directory.glob("rote/models/owner/model/*")), [Path(path)])
        self.assertEqual(Path(path).read_bytes(), CONTENT)
        return offsets

    def test_transient_errors_are_retried(self) -> None:
        self.assertEqual(self.fetch("429", "stall"), [0, 0, 0])

    def test_a_short_response_is_resumed(self) -> None:
        self.assertEqual(self.fetch("disconnect", "no length"), [0, 1000, 2000])

    def test_a_server_without_ranges_restarts_the_download(self) -> None:
        self.assertEqual(self.fetch("disconnect", "no range"), [0, 1000, 0])

    def test_the_next_process_resumes(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "weights: HTTP status 404"):
            self.fetch("disconnect", "404")
        self.assertEqual(self.fetch(), [1000])
        self.assertEqual(self.fetch(), [])


if __name__ == "__main__":
    unittest.main()
