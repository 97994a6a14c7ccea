#!/bin/sh
# Migrates Temporal's schema, or creates Placet's namespace. Both commands are idempotent.
set -eu

migrate() {
    tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $1"
    $tool setup-schema -v 0.0
    $tool update-schema -d "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

case "$1" in
schema)
    migrate temporal temporal
    migrate temporal_visibility visibility
    ;;
namespace)
    # The port opens before the server is ready.
    for _ in $(seq 60); do
        temporal operator namespace describe --namespace placet >/dev/null 2>&1 && exit 0
        temporal operator namespace create --namespace placet --retention 72h || sleep 2
    done
    exit 1
    ;;
esac
