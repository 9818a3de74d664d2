"""A Hub that refuses or fails gives status 2 and a plain message, and never learns more than it should."""

import itertools
import ssl
import subprocess
import time

from hub_case import HubCase, safetensors
from mock_hub import COMMIT, SIGNATURE, TOKEN, MockHub

ADDRESS = "hf://owner/name"


class Refusals(HubCase):
    def test_gated(self):
        self.repository.is_gated = True
        self.assert_refused("gated; accept its terms")
        self.assert_refused("your account has no access", HF_TOKEN=TOKEN)

    def test_private(self):
        self.repository.is_private = True
        self.assert_refused("or it is private; if so, set HF_TOKEN")
        self.assert_refused("does not accept the token", HF_TOKEN="hf_old")
        self.assertEqual(self.errors(ADDRESS, HF_TOKEN=TOKEN), [])
        (self.home / "token").write_text(TOKEN + "\n")
        self.assertEqual(self.errors(ADDRESS, HF_HOME=str(self.home)), [])

    def test_absent(self):
        self.assert_refused("no such repository, or your token", "check", "hf://owner/other", HF_TOKEN=TOKEN)

    def test_wrong_revision(self):
        self.assert_refused("has no revision v2", "check", ADDRESS + "@v2")

    def test_offline(self):
        self.assert_refused("HF_HUB_OFFLINE is set", HF_HUB_OFFLINE="1")
        self.assertEqual(self.hub.requests, [])
        self.hub.close()
        self.assert_refused("cannot read from " + self.hub.endpoint)

    def test_other_addresses(self):
        for address in ("hf://datasets/a/b", "hf://owner", ADDRESS + "/../x", self.hub.storage + "/owner/name"):
            self.assert_refused("", "check", address)
        self.assertEqual(self.hub.requests, [])


class Failures(HubCase):
    def test_a_limit_and_a_server_error_are_waited_out(self):
        answers = [(429, {"RateLimit": '"api";r=0;t=0'}), (503, {"Retry-After": 0})]
        self.hub.fault = lambda request: answers and request.answer(*answers.pop(0))
        done = self.run_tool("check", ADDRESS)
        self.assertEqual(done.returncode, 0)
        self.assertIn("the Hub answers 429; trying again in 1 second", done.stderr)

    def test_retries_end(self):
        self.hub.fault = lambda request: request.answer(500, {"Retry-After": 0})
        self.assert_refused("keeps failing")
        self.assertEqual(len(self.hub.requests), 6)

    def test_a_long_wait_is_not_begun(self):
        self.hub.fault = lambda request: request.answer(429, {"Retry-After": 86400})
        self.assert_refused("the Hub limits requests")

    def test_a_cut_transfer_is_repeated_and_is_no_damage(self):
        count = itertools.count()

        def cut(request):
            if request.is_storage and next(count) == 0:
                request.close_connection = True
                return request.answer(200, {"Content-Length": 1000}, b"x")

        self.hub.fault = cut
        self.assertEqual(self.errors(ADDRESS), [])

    def trickle(self, piece, count):
        """Makes the Hub's first answer come slowly, but never so slowly that the connection seems dead."""

        def answer(request):
            self.hub.fault = lambda _: False
            request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            for _ in range(count):
                request.wfile.write(piece)
                time.sleep(0.1)
            request.close_connection = True
            return request.wfile.write(b'{"sha": "%s"}' % COMMIT.encode())

        self.hub.fault = answer

    def test_an_answer_that_trickles_has_a_deadline(self):
        self.trickle(b" " * 100, 200)
        self.assert_refused("it answers too slowly", HF_HUB_DOWNLOAD_TIMEOUT="1")
        self.assertEqual(len(self.hub.requests), 1)

    def test_a_long_answer_that_keeps_coming_is_waited_for(self):
        self.trickle(b" " * 8000, 75)
        done = self.run_tool("check", ADDRESS, HF_HUB_DOWNLOAD_TIMEOUT="1")
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_a_wrong_or_lost_file_is_no_damage(self):
        for words, answer in (("does not fit the size", (200, {}, b"<html>")), ("refuses a request", (404,))):
            self.hub.fault = lambda request, answer=answer: request.is_storage and request.answer(*answer)
            self.assert_refused(words)

    def test_an_expired_signature_is_renewed(self):
        self.publish({"model.safetensors": safetensors([f"tensor.{number}" for number in range(4000)], 100)})
        count = itertools.count()
        self.hub.fault = lambda request: request.is_storage and next(count) == 1 and request.answer(403)
        self.assertEqual(self.errors(ADDRESS), [])
        self.assertGreater(next(count), 2)

    def test_a_server_that_ignores_range_is_hung_up_on(self):
        self.publish({"model.safetensors": safetensors(["a"], 1 << 20)})
        written = []

        def flood(request):
            if request.is_storage:
                request.answer(200, {"Content-Length": 1 << 30})
                written.extend(request.wfile.write(bytes(1 << 20)) for _ in range(1024))
                return True

        self.hub.fault = flood
        self.assert_refused("sends all of model.safetensors when asked for a part")
        self.assertLess(len(written), 64)

    def test_redirects_pages_and_sizes_are_bounded(self):
        self.hub.fault = lambda request: request.answer(307, {"Location": request.path})
        self.assert_refused("20 redirects")
        link = {"Link": '<?more>; rel="next"'}
        self.hub.fault = lambda request: "/tree/" in request.path and request.answer_json([], link)
        self.assert_refused("1,000 pages")
        self.hub.fault = lambda request: request.answer(200, {}, b" " * (33 << 20))
        self.assert_refused("bytes in an answer")

    def test_a_name_cannot_leave_the_repository(self):
        for name in ("../other/model.safetensors", "/etc/passwd", "a//b"):
            self.publish({name: b"x"})
            self.assert_refused("names a file outside the repository")


class Secrets(HubCase):
    def tokens(self, is_storage):
        return {one.authorization for one in self.hub.requests if one.is_storage == is_storage}

    def test_the_token_stays_with_the_endpoint(self):
        self.assertEqual(self.errors(ADDRESS, HF_TOKEN=TOKEN), [])
        self.assertEqual((self.tokens(False), self.tokens(True)), ({f"Bearer {TOKEN}"}, {None}))

    def test_a_link_to_another_origin_gets_no_token(self):
        link = {"Link": f'<{self.hub.storage}/next>; rel="next"'}
        self.hub.fault = lambda request: "/tree/" in request.path and request.answer_json([], link)
        self.assert_refused("refuses a request", HF_TOKEN=TOKEN)
        self.assertEqual(self.tokens(True), {None})

    def test_a_redirect_back_to_the_endpoint_gets_no_token(self):
        back = {"Location": self.hub.endpoint + "/back"}
        self.hub.fault = lambda request: request.is_storage and request.answer(302, back)
        self.assert_refused("refuses a request", HF_TOKEN=TOKEN)
        self.assertEqual({one.authorization for one in self.hub.requests if one.path == "/back"}, {None})

    def test_a_redirect_to_a_local_file_is_not_followed(self):
        self.hub.fault = lambda request: request.answer(302, {"Location": f"file://{self.home}/token"})
        self.assert_refused("not a web address")

    def test_a_server_that_quotes_secrets_is_not_quoted(self):
        for quoted in (f"Bearer {TOKEN}", f"/file?Signature={SIGNATURE}"):
            self.hub.fault = lambda request, quoted=quoted: request.refuse(400, message=quoted)
            self.assert_refused("status 400", HF_TOKEN=TOKEN)

    def test_a_proxy_is_used(self):
        proxy = MockHub()
        self.addCleanup(proxy.close)
        self.assert_refused("no such repository", http_proxy=proxy.endpoint)
        self.assertEqual(self.hub.requests, [])
        self.assertTrue(proxy.requests[0].path.startswith(self.hub.endpoint))

    def test_certificates_are_verified(self):
        key, certificate = self.home / "key.pem", self.home / "certificate.pem"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.hub = MockHub(tls)
        self.addCleanup(self.hub.close)
        self.publish(self.repository.files)
        self.assert_refused("certificate")
        self.assertEqual(self.hub.requests, [])
        self.assertEqual(self.errors(ADDRESS, SSL_CERT_FILE=str(certificate)), [])
        folder = self.home / "trusted"
        folder.mkdir()
        self.assert_refused("certificate", SSL_CERT_DIR=str(folder))
        certificate.rename(folder / certificate.name)
        subprocess.run(["openssl", "rehash", folder], check=True)
        self.assertEqual(self.errors(ADDRESS, SSL_CERT_DIR=f"{self.home}:{folder}"), [])
        self.assertEqual(self.errors(ADDRESS, REQUESTS_CA_BUNDLE=str(folder)), [])
