def require_packages(*names: str, key: str = "") -> None:
    pass
