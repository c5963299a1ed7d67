"""The pytest plugin. pytest imports it in every project that has the library, so this file stays empty."""
