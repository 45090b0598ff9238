"""A task as an image request, and the upstream's answer as drawings."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.backend import Drawing
from gateway.core.events import Usage
from gateway.core.turn import ImageTask
from gateway.protocols.client import END, Dialect, Reader, Request, make_request, upstream_error
from gateway.protocols.upstream_errors import upstream_fault

# These always answer in base64, and refuse to be asked for it.
_ONLY_BASE64 = ("gpt-image", "chatgpt-image")


def request(task: ImageTask, dialect: Dialect) -> Request:
    body: dict[str, Any] = {
        name: getattr(task, name) for name in ("model", "prompt", "size", "output_format")
    }
    body["n"] = task.n if task.n > 1 else None
    if not task.model.startswith(_ONLY_BASE64):
        body["response_format"] = "b64_json"
    if task.stream:
        body |= {"stream": True, "partial_images": task.partial_images or None}
    return make_request("/images/generations", body, task, dialect)


class _ImagesUsage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _Image(Struct):
    b64_json: str | None = None
    revised_prompt: str | None = None


class _ImagesAnswer(_Image):
    """A whole answer, or one event."""

    type: str = ""
    data: list[_Image] | None = None
    size: str | None = None
    output_format: str | None = None
    partial_image_index: int = 0
    usage: _ImagesUsage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_ImagesAnswer).decode


class ImageReader(Reader[Drawing | Usage]):
    def __init__(self, task: ImageTask, dialect: Dialect) -> None:
        super().__init__()
        self._task = task
        self._drawn = 0

    def feed(self, data: bytes) -> None:
        if data.strip() == END:
            self.closed = True
            return
        event = _checked(data)
        if event.type.endswith("partial_image"):
            self._draw(event, event, event.partial_image_index)
        elif event.type.endswith("completed"):
            self._finish(event, [event])
            self.closed = self.finished

    def whole(self, body: bytes) -> None:
        answer = _checked(body)
        self._finish(answer, answer.data or [])
        if not self.finished:
            message = f"The upstream made {self._drawn} of {self._task.n} images."
            raise upstream_fault(message)

    def _finish(self, answer: _ImagesAnswer, images: list[_Image]) -> None:
        for image in images:
            self._draw(answer, image, None)
        if answer.usage:
            self.events.append(Usage(answer.usage.input_tokens, answer.usage.output_tokens))
        self._drawn += len(images)
        self.finished = self._drawn >= self._task.n

    def _draw(self, answer: _ImagesAnswer, image: _Image, partial_index: int | None) -> None:
        if not image.b64_json:  # a URL of the upstream's is neither passed on nor fetched
            raise upstream_fault("The upstream gave no image in base64.")
        format = answer.output_format or self._task.output_format or "png"
        self.events.append(Drawing(image.b64_json, format, answer.size, partial_index, image.revised_prompt))


def _checked(data: bytes) -> _ImagesAnswer:
    answer = _decode(data)
    if answer.error or answer.type == "error":
        raise upstream_error(data)
    return answer


reader = ImageReader
