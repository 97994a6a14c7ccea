-- Run once, by psql, on an empty cluster. Placet runs as a role that owns nothing.
\getenv owner_password PLACET_OWNER_PASSWORD
\getenv app_password PLACET_APP_PASSWORD
\getenv temporal_password TEMPORAL_PASSWORD

CREATE ROLE placet_owner LOGIN PASSWORD :'owner_password';
CREATE ROLE placet_app LOGIN PASSWORD :'app_password';
CREATE ROLE temporal LOGIN PASSWORD :'temporal_password';

CREATE DATABASE placet OWNER placet_owner;
CREATE DATABASE temporal OWNER temporal;
CREATE DATABASE temporal_visibility OWNER temporal;

REVOKE ALL ON DATABASE placet, temporal, temporal_visibility FROM PUBLIC;
GRANT CONNECT ON DATABASE placet TO placet_app;
