"""A distributed, multilingual batch entity linker."""

from typing import TYPE_CHECKING, Any

from mel_ray.errors import MelRayError

if TYPE_CHECKING:
    from mel_ray.linker import Linker

__version__ = "0.2.0"
__all__ = ["Linker", "MelRayError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mel-ray --help` does not load torch.
    if name == "Linker":
        from mel_ray.linker import Linker

        return Linker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
