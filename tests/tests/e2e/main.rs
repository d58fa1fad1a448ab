//! End-to-end tests, one module for each topic. They share one binary, and so one Postgres.

mod backup;
mod batch;
mod client;
mod command_line;
mod examples;
mod store;
mod audit;
