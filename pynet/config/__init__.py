"""Settings: how they are checked, named, and turned into plain data and back."""

from pynet._names import snake_case
from pynet._tracebacks import (
    disable_traceback_filtering,
    enable_traceback_filtering,
    is_traceback_filtering_enabled,
)
from pynet.config.checks import check_choice, check_count, check_off, check_range
from pynet.config.identifiers import check_kind, public, resolve
from pynet.config.objects import (
    Configurable,
    deserialize,
    parameter_names,
    serialize,
    verbatim_config,
)
from pynet.config.registry import (
    custom_object,
    custom_object_scope,
    register_keras_serializable,
    registered_name,
    without_package,
)
from pynet.ir.tracing import is_built_in

__all__ = [
    "Configurable", "check_choice", "check_count", "check_kind", "check_off", "check_range",
    "custom_object", "custom_object_scope", "deserialize", "disable_traceback_filtering",
    "enable_traceback_filtering", "is_built_in", "is_traceback_filtering_enabled",
    "parameter_names", "public", "register_keras_serializable", "registered_name", "resolve",
    "serialize", "snake_case", "verbatim_config", "without_package",
]  # fmt: skip
