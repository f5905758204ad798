from pathlib import Path


def add_missing_records(root: Path) -> None:
    from bitmill.deployment import correctness

    correctness.add_missing_records(root)
