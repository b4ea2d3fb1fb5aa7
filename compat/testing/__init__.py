"""For testing a library on many releases: tiny models and a tiny tokenizer, which need no download.

pytest imports this in every project that has compat installed, so it loads nothing until a name is used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .models import tiny_families, tiny_model, with_known_weights
    from .tokenizer import tiny_tokenizer

__all__ = ["tiny_families", "tiny_model", "tiny_tokenizer", "with_known_weights"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(".tokenizer" if name == "tiny_tokenizer" else ".models", __name__), name)
