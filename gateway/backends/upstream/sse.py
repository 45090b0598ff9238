"""Server-sent events, split on bytes a whole read at a time."""


class Splitter:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []  # of an unfinished event
        self._after_cr = False

    def feed(self, read: bytes) -> list[bytes]:
        """The data of each event that this read completes."""
        if self._after_cr or b"\r" in read:
            read = self._with_plain_line_ends(read)
        if pieces := self._pieces:
            if b"\n\n" not in pieces[-1][-1:] + read:
                if read:
                    pieces.append(read)
                return []
            read = b"".join([*pieces, read])
            pieces.clear()
        blocks = read.split(b"\n\n")
        if rest := blocks.pop():
            pieces.append(rest)
        events = []
        for block in blocks:
            data = block[5:].strip() if block[:5] == b"data:" and b"\n" not in block else _data(block)
            if data:
                events.append(data)
        return events

    def _with_plain_line_ends(self, read: bytes) -> bytes:
        if self._after_cr:
            read = read.removeprefix(b"\n")
        self._after_cr = read.endswith(b"\r")
        return read.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data(block: bytes) -> bytes:
    """Readers see no event names, so the data itself must say if it is an error."""
    lines, is_error = [], False
    for line in block.split(b"\n"):
        if line[:5] == b"data:":
            lines.append(line[5:])
        elif line[:6] == b"event:":
            is_error = line[6:].strip() == b"error"
        elif line[:6] == b"error:":  # older llama.cpp
            lines.append(line[6:])
            is_error = True
    data = b"\n".join(lines).strip()
    return b'{"type":"error","error":%b}' % data if is_error and data and b'"error"' not in data else data
