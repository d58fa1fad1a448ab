//! End-to-end tests, one module for each topic. They share one binary, and so one Postgres.

mod access;
mod audit;
mod batch;
mod client;
mod command_line;
mod examples;
mod fleet;
mod fleet_queue;
mod karmada;
mod limits;
mod queues;
mod raw;
mod secrets;
mod service;
mod simulate;
mod store;
mod structure;
mod telemetry;
mod tls;
mod upgrade;
mod web;
