"""Who may see the dashboard and its TensorBoard."""

import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

Headers = list[tuple[str, str]]


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


class Access:
    """On loopback, anyone on this machine. Elsewhere, whoever has the token."""

    def __init__(self, host: str, port: int) -> None:
        self.token = None if _is_loopback(host) else secrets.token_hex(24)
        # A browser sends a host's cookies to all of its ports, where other dashboards may listen.
        self._cookie = f"bitmill-{port}"

    def refusal(self, host: str, query: str, cookies: str) -> str | None:
        """From a request's Host header, query string and Cookie header."""
        if self.token is None:
            # Another site could point its own name at 127.0.0.1, and read the runs through the browser.
            with suppress(ValueError):
                if _is_loopback(urlsplit(f"//{host}").hostname):
                    return None
            return "Open it as localhost or 127.0.0.1."
        pairs = (each.strip().partition("=") for each in cookies.split(";"))
        offered = parse_qs(query).get("token", []) + [each for name, _, each in pairs if name == self._cookie]
        if any(secrets.compare_digest(each.encode(), self.token.encode()) for each in offered):
            return None
        return "Open the address that bitmill dashboard printed, with its token. Each start has a new one."

    @property
    def headers(self) -> Headers:
        """For the answers to admitted requests, so that the page's own need no token in their address."""
        if self.token is None:
            return []
        cookie = f"{self._cookie}={self.token}; Path=/; HttpOnly; SameSite=Strict"
        return [("Set-Cookie", cookie), ("Referrer-Policy", "no-referrer")]

    def address(self, host: str, port: int) -> str:
        name = f"[{host}]" if ":" in host else host
        return f"http://{name}:{port}" + (f"/?token={self.token}" if self.token else "")
