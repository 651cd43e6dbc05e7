"""Records a request in its manifest, so that a design can be planned again."""

from functools import cache

from pydantic import JsonValue, TypeAdapter, ValidationError

from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.support.errors import InputError


@cache
def _adapter() -> TypeAdapter[Request]:
    return TypeAdapter(Request)


def record(request: Request) -> dict[str, JsonValue]:
    """Returns all but the network, which the manifest has already."""
    return dict(_adapter().dump_python(request, mode="json", exclude={"network"}))


def recorded_request(manifest: Manifest) -> Request:
    try:
        return _adapter().validate_python({**manifest.request, "network": manifest.network})
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(
            f"The manifest's request is damaged ({where}: {first['msg']}). Generate the design again."
        ) from None
