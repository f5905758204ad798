from support.browser import browser, page  # noqa: F401
from support.sheets import downloads  # noqa: F401
