"""Whether the environment has a store's credentials.

With none, or with only part of a set, obstore would ask the machine's metadata service and act
under whatever identity that gave it. Here that is opt-in.
"""

import os

from refractal.errors import RefractalError

INSTANCE_CREDENTIALS = "REFRACTAL_INSTANCE_CREDENTIALS"
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# Alone, these choose among an Azure machine's own identities.
_CLIENT = ("AZURE_CLIENT_ID", "AZURE_TENANT_ID")
# Each store's sets of variables, of which one must be whole.
CREDENTIALS: dict[str, tuple[tuple[str, ...], ...]] = {
    "s3": (
        _KEYS,
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        ("AWS_SKIP_SIGNATURE",),
    ),
    "gs": (
        ("GOOGLE_APPLICATION_CREDENTIALS",),
        ("GOOGLE_SERVICE_ACCOUNT",),
        ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    ),
    "az": (
        ("AZURE_STORAGE_ACCOUNT_KEY",),
        ("AZURE_STORAGE_SAS_KEY",),
        ("AZURE_CLIENT_SECRET", *_CLIENT),
        ("AZURE_FEDERATED_TOKEN_FILE", *_CLIENT),
    ),
}
_OTHER_NAMES = {
    "AZURE_CLIENT_ID": ("AZURE_STORAGE_CLIENT_ID",),
    "AZURE_TENANT_ID": (
        "AZURE_STORAGE_TENANT_ID",
        "AZURE_AUTHORITY_ID",
        "AZURE_STORAGE_AUTHORITY_ID",
    ),
}
_TRUE = ("1", "true", "on", "yes", "y")


def require_credentials(url: str) -> None:
    scheme = url.partition(":")[0]
    sets, may_ask = CREDENTIALS[scheme], os.environ.get(INSTANCE_CREDENTIALS) == "1"
    if scheme == "s3" and any(map(_is_set, _KEYS)):  # obstore then looks no further
        sets = (_KEYS,)
    if scheme == "az" and not may_ask and _value("AZURE_CREDENTIAL_TYPE") == "managed_identity":
        raise RefractalError(
            f"{url}: AZURE_CREDENTIAL_TYPE asks for this cloud machine's own identity; unset it,"
            f" or set {INSTANCE_CREDENTIALS}=1"
        )
    if any(all(map(_is_set, names)) for names in sets):
        return
    begun = [([*filter(_is_set, names)], names) for names in sets]
    given, names = max(begun, key=lambda each: len(each[0]))
    if scheme == "s3" and not given and _is_set("AWS_SESSION_TOKEN"):
        given = ["AWS_SESSION_TOKEN"]
    if may_ask and set(given) <= set(_CLIENT):
        return
    missing = " and ".join(name for name in names if not _is_set(name))
    if given:
        raise RefractalError(
            f"{url}: the credentials are incomplete; set {missing}, to go with"
            f" {' and '.join(given)}"
        )
    raise RefractalError(
        f"{url}: no credentials in the environment; set {missing}, or {INSTANCE_CREDENTIALS}=1 to"
        " use this cloud machine's own"
    )


def _is_set(name: str) -> bool:
    if name == "AWS_SKIP_SIGNATURE":
        return _value(name).lower() in _TRUE
    return any(map(_value, (name, *_OTHER_NAMES.get(name, ()))))


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()
