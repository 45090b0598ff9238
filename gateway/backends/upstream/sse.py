"""Server-sent events, split on bytes a whole read at a time."""


class Splitter:
    def __init__(self) -> None:
        self._line: list[bytes] = []  # the pieces of an unfinished line
        self._data: list[bytes] = []
        self._after_cr = False
        self._is_error = False

    def feed(self, read: bytes) -> list[bytes]:
        """The data of each event that this read completes."""
        if self._after_cr:
            read = read.removeprefix(b"\n")
        self._after_cr = read.endswith(b"\r")
        if b"\r" in read:
            read = read.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = read.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if rest:
            self._line.append(rest)

        events = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    if event := b"\n".join(data).strip():
                        events.append(_as_error(event) if self._is_error else event)
                    data.clear()
                self._is_error = False
            elif line[:5] == b"data:":
                data.append(line[5:])
            elif line[:6] == b"event:":
                self._is_error = line[6:].strip() == b"error"
            elif line[:6] == b"error:":  # older llama.cpp
                data.append(line[6:])
                self._is_error = True
        return events


def _as_error(data: bytes) -> bytes:
    """Readers see no event names, so the data itself must say that it is an error."""
    return data if b'"error"' in data else b'{"type":"error","error":%b}' % data
