"""Results as Markdown."""


def table(title, columns, rows):
    lines = [columns, ["-"] * len(columns), *rows]
    print(
        f"\n### {title}\n",
        *("| " + " | ".join(map(_cell, line)) + " |" for line in lines),
        sep="\n",
        flush=True,
    )


def _cell(value):
    if isinstance(value, list):
        return " / ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}" if abs(value) < 100 else f"{value:.0f}"
    return str(value)
