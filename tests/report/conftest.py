from support.browser import browser, page, url  # noqa: F401
