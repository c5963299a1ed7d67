"""The errors that users may catch or raise."""

from potatoq_sa.model.exceptions import *  # noqa: F403
