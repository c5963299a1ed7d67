"""URLs as they may be shown."""

from sqlalchemy import URL


def without_password(url: URL) -> str:
    secrets = [
        name for name in url.query if any(word in name.lower() for word in ("pass", "secret", "token"))
    ]
    return url.difference_update_query(secrets).render_as_string(hide_password=True)
