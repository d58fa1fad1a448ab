use super::*;

#[tokio::test]
async fn the_releases_client_works_against_this_server() {
    let server = Server::start().await;
    let steps = [
        ("apply -f examples/cluster.yaml -f examples/quotas.yaml", 0, "Node"),
        ("schedule -f examples/pods.yaml --request-id first", 0, "research/notebook"),
        ("estimate -f examples/gang.yaml", 0, "default"),
        ("schedule -f examples/gang.yaml", 0, "research/train-1"),
        ("reconcile podgroup/research/train -f examples/observed/gang-running.yaml", 0, "Running"),
        ("schedule --queue -f examples/second-gang.yaml", 3, "vision/finetune"),
        ("get queue", 0, "podgroup/vision/finetune"),
        ("get pods -n research -o json", 0, "POD_STATE_BOUND"),
        ("explain pod/research/notebook", 0, "NodeResourcesFit"),
        ("explain podgroup/vision/finetune -o json", 0, "diagnosis"),
        ("history --request-id first -o csv", 0, "research/notebook"),
        ("watch --from-start --count 1 -o json", 0, "OUTCOME_PLACED"),
        ("replay --config examples/config/pack.yaml -o json", 0, "whatIf"),
        ("profile put examples/config/pack.yaml -o json", 0, "MostAllocated"),
        ("release podgroup/research/train", 0, "research/train-0"),
        ("delete pod/research/notebook -o json", 0, r#""deleted":1"#),
        ("cluster set default --label site=east", 0, "site=east"),
        ("explain pod/nobody", 1, "does not exist"),
        ("verify -o json", 0, r#""ok":true"#),
    ];
    for (command, status, expected) in steps {
        let Output { code, stdout, stderr } = ask_with_released_client(&server, command).await;
        assert!(code == status && (stdout.clone() + &stderr).contains(expected), "{command}: {code}\n{stdout}{stderr}");
    }
}
