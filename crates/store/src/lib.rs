//! Berth's Postgres store and embedded database.
