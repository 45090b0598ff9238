import pytest

from gateway.core.items import Audio, File
from gateway.protocols.media import media_part


@pytest.mark.parametrize(
    ("url", "media_type", "expected"),
    [
        ("data:audio/wav;base64,UklGRg==", "audio/wav", Audio("UklGRg==", "wav")),
        ("data:audio/wav;codecs=1;base64,UklGRg==", "Audio/WAV; codecs=1", Audio("UklGRg==", "wav")),
        ("data:audio/wav,RIFF%00", "audio/wav", File("data:audio/wav,RIFF%00")),
        ("https://example.com/a.wav", "audio/wav", File("https://example.com/a.wav")),
    ],
)
def test_only_base64_becomes_audio_whatever_the_types_parameters(url, media_type, expected):
    assert media_part(url, media_type, None, "http://localhost") == expected
