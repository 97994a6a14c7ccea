"""The files in `PLACET_HOME` that commands and clients use to find a running server."""

CONFIGURATION_FILE = "placet.yaml"
ADMIN_KEY_FILE = "keys/admin"
URL_FILE = "server.url"  # exists only while the server is ready
LOCK_FILE = "server.lock"  # locked while the server runs
