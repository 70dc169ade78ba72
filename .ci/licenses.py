"""Print the licence notices of the crates that are linked into the wheel."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path


def run_cargo(arguments: str) -> str:
    command = ["cargo", *arguments.split(), "--locked", "--features=python"]
    return subprocess.check_output(command, encoding="utf-8")


def main() -> None:
    tree = run_cargo("tree --edges=normal,no-proc-macro --prefix=none --target=all")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates_by_notice: dict[str, list[str]] = defaultdict(list)
    for package in json.loads(run_cargo("metadata --format-version=1"))["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            directory = Path(package["manifest_path"]).parent
            notices = [path.read_text("utf-8") for path in sorted(directory.glob("LICEN[CS]E*"))]
            authors = ", ".join(author.partition(" <")[0] for author in package["authors"])
            for notice in notices or [f"Licensed under {package['license']} by {authors}."]:
                crates_by_notice[notice.strip()].append(package["name"])
    print("The native module of ctrs links these Rust crates, under the licences that follow.")
    for notice, crates in crates_by_notice.items():
        print(f"\n{'=' * 80}\n{', '.join(crates)}\n{'=' * 80}\n\n{notice}")


if __name__ == "__main__":
    main()
