"""What runs inside a worker, and the public interface for backend plugins.

This package needs NumPy and the standard library alone: a target's own environment may have nothing else.
"""

from suiterun.backends.api import Backend, LoadRequest, NotInstalled, RawTensor, Runtime, Session, Unsupported

__all__ = ["Backend", "LoadRequest", "NotInstalled", "RawTensor", "Runtime", "Session", "Unsupported"]
