-- The one way to write. Takes a batch of commands as columns, in which `*_commands` gives each
-- row's command by its position, and answers each command on its own. Bodies come joined, each
-- from its `*_starts` to the next, and an event's begins with its seal. Amounts are `N` or `N/D`.
--
-- The caller sees to it that no command reads a stream that an earlier one in the batch writes,
-- so versions can be checked all at once. Balances are checked in order. Arrays are unnested in
-- select lists, since in FROM each would first be copied into a store of its own.
--
-- verdicts: 0 appended, 1 duplicate, 2 conflict, 3 expired, 4 over a limit.
-- details: the index of the command's first event or, for 4, the position of the full account.
CREATE FUNCTION placet.append(
    command_ids text[], command_sizes integer[], command_deadlines timestamptz[],
    read_commands integer[], read_streams text[], read_versions integer[],
    event_commands integer[], event_offsets integer[], event_streams text[],
    event_versions integer[], event_types text[], event_starts integer[], event_bodies bytea,
    summary_commands integer[], summary_offsets integer[], summary_streams text[],
    summary_statuses text[], summary_owners text[], summary_parents text[],
    summary_due timestamptz[], summary_starts integer[], summary_bodies bytea,
    accounts text[], posting_commands integer[], posting_accounts integer[],
    posting_amounts text[], posting_limits text[],
    OUT verdicts integer[], OUT details bigint[]
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off  -- a plan made while the tables were small would be kept as they grow
SET jit = off
AS $$
DECLARE
    old_size bigint;
    new_size bigint;
    conflicts integer[];
    numerators numeric[];
    denominators numeric[];
    tried_numerators numeric[];
    tried_denominators numeric[];
    posting integer := 1;
    slot integer;
    amount numeric[];
    cap numeric[];
    top numeric;
    bottom numeric;
    common numeric;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- Takes the lock, and makes room for every command. Room that is not used is given back.
    UPDATE placet.head SET size = size + cardinality(event_commands) WHERE single
    RETURNING size - cardinality(event_commands) INTO STRICT old_size;
    new_size := old_size;

    SELECT
        ARRAY(
            SELECT (SELECT e.index FROM placet.events e WHERE e.command = id COLLATE "C")
            FROM (SELECT unnest(command_ids)) AS c (id)
        ),
        ARRAY(
            SELECT r.command
            FROM (SELECT unnest(read_commands), unnest(read_streams), unnest(read_versions))
                AS r (command, stream, version)
            WHERE r.version <> coalesce((
                SELECT e.version FROM placet.events e WHERE e.stream = r.stream COLLATE "C"
                ORDER BY e.version DESC LIMIT 1
            ), 0)
        )
    INTO details, conflicts;

    IF cardinality(accounts) > 0 THEN
        SELECT array_agg(coalesce(b.numerator, 0) ORDER BY a.n),
               array_agg(coalesce(b.denominator, 1) ORDER BY a.n)
        INTO numerators, denominators
        FROM unnest(accounts) WITH ORDINALITY AS a (name, n)
        LEFT JOIN LATERAL (
            SELECT * FROM placet.balances WHERE account = a.name COLLATE "C" LIMIT 1
        ) b ON true;
    END IF;

    FOR c IN 1 .. cardinality(command_ids) LOOP
        verdicts[c] := CASE
            WHEN details[c] IS NOT NULL THEN 1
            WHEN c = ANY (conflicts) THEN 2
            WHEN clock_timestamp() >= command_deadlines[c] THEN 3
            ELSE 0
        END;
        IF posting_commands[posting] = c THEN
            tried_numerators := numerators;
            tried_denominators := denominators;
            WHILE posting_commands[posting] = c LOOP
                slot := posting_accounts[posting];
                amount := string_to_array(posting_amounts[posting] || '/1', '/')::numeric[];
                cap := string_to_array(posting_limits[posting] || '/1', '/')::numeric[];
                top := tried_numerators[slot] * amount[2] + amount[1] * tried_denominators[slot];
                bottom := amount[2] * tried_denominators[slot];
                common := gcd(top, bottom);
                tried_numerators[slot] := div(top, common);
                tried_denominators[slot] := div(bottom, common);
                IF verdicts[c] = 0 AND top * cap[2] > cap[1] * bottom THEN
                    verdicts[c] := 4;
                    details[c] := slot;
                END IF;
                posting := posting + 1;
            END LOOP;
            IF verdicts[c] = 0 THEN
                numerators := tried_numerators;
                denominators := tried_denominators;
            END IF;
        END IF;
        IF verdicts[c] = 0 THEN
            details[c] := new_size;
            new_size := new_size + command_sizes[c];
        END IF;
    END LOOP;

    IF new_size < old_size + cardinality(event_commands) THEN
        UPDATE placet.head SET size = new_size WHERE single;
    END IF;

    INSERT INTO placet.events (index, stream, version, type, command, body, seal)
    SELECT details[e.command] + e.nth, e.stream, e.version, e.type,
           CASE WHEN e.nth = 0 THEN command_ids[e.command] END,
           substr(event_bodies, e.start + 16, e.stop - e.start - 16),
           substr(event_bodies, e.start, 16)
    FROM (
        SELECT unnest(event_commands), unnest(event_offsets), unnest(event_streams),
               unnest(event_versions), unnest(event_types), unnest(event_starts),
               unnest(event_starts[2:])
    ) AS e (command, nth, stream, version, type, start, stop)
    WHERE verdicts[e.command] = 0;

    IF cardinality(summary_commands) > 0 THEN
        INSERT INTO placet.summaries (stream, kind, opened, status, owner, parent, due_at, body)
        SELECT s.stream, split_part(s.stream, '/', 1), details[s.command] + s.nth, s.status,
               s.owner, s.parent, s.due_at, substr(summary_bodies, s.start, s.stop - s.start)
        FROM (
            SELECT unnest(summary_commands), unnest(summary_offsets), unnest(summary_streams),
                   unnest(summary_statuses), unnest(summary_owners), unnest(summary_parents),
                   unnest(summary_due), unnest(summary_starts), unnest(summary_starts[2:])
        ) AS s (command, nth, stream, status, owner, parent, due_at, start, stop)
        WHERE verdicts[s.command] = 0
        ON CONFLICT (stream) DO UPDATE SET status = excluded.status, owner = excluded.owner,
            parent = excluded.parent, due_at = excluded.due_at, body = excluded.body;
    END IF;

    IF cardinality(accounts) > 0 THEN
        INSERT INTO placet.balances (account, numerator, denominator)
        SELECT unnest(accounts), unnest(numerators), unnest(denominators)
        ON CONFLICT (account) DO UPDATE
        SET numerator = excluded.numerator, denominator = excluded.denominator;
    END IF;
END $$;

REVOKE ALL ON FUNCTION placet.append FROM PUBLIC;

-- Keeps appends waiting until the caller's transaction ends, for a rebuild of the projections.
CREATE FUNCTION placet.hold_appends() RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT size FROM placet.head FOR UPDATE';

REVOKE ALL ON FUNCTION placet.hold_appends FROM PUBLIC;
