import argparse
import sys

from codegen.build import ROOT, build, leftovers


def main() -> int:
    files = build(ROOT)
    for path, text in files.items():
        (ROOT / path).parent.mkdir(exist_ok=True)
        (ROOT / path).write_text(text)
    return 0

sys.exit(main())
