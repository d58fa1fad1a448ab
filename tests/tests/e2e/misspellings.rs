//! A misspelt setting stops the start, with its name.

use berth_tests::{Database, Server, cli, scratch};

#[tokio::test]
async fn an_option_of_the_database_is_refused_if_misspelt_and_warned_of_if_unused() {
    let url = Database::fresh().await.url();
    let refusal = Server::builder().database_url(format!("{url}&sslmod=require")).refusal().await;
    assert!(refusal.contains(r#""sslmod" is unknown"#), "{refusal}");
    let refusal = Server::builder().database_url(&url).env("PGSSLMODE", "verify_full").refusal().await;
    assert!(refusal.contains("PGSSLMODE") && refusal.contains("verify_full"), "{refusal}");

    let server = Server::builder().database_url(format!("{url}&connect_timeout=5")).start().await;
    assert!(server.logs().contains("connect_timeout"));
}

#[tokio::test]
async fn a_variable_is_refused_only_if_it_is_nearly_a_setting() {
    let refusal = Server::builder().env("BERTH_ACCES_FILE", "access.yaml").refusal().await;
    assert!(refusal.contains("BERTH_ACCES_FILE") && refusal.contains("BERTH_ACCESS_FILE"), "{refusal}");

    let folder = scratch();
    let agent = || cli(["agent", "--kubeconfig"].map(Into::into).into_iter().chain([folder.path().join("absent")]));
    for (name, value) in [("BERTH_SCHEDULR_NAME", "batch"), ("BERTH_LOG", "berth_agent=debg")] {
        let output = agent().env(name, value).run().await;
        assert!(output.code == 1 && output.stderr.contains(name), "{output:?}");
    }

    let others = ["BERTH_SERVICE_HOST", "BERTH_PORT", "BERTH_SERVER", "BERTH_TLS_CA", "BERTH_LOGS"];
    others.into_iter().fold(Server::builder(), |server, name| server.env(name, "x")).start().await;
}
