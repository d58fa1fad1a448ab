//! A durable, explainable scheduling service for pods and gangs.
fn main() {}
