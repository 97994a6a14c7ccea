"""The embedded Postgres and Temporal, and the programs that Placet installs."""
