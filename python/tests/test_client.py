"""Run by the end-to-end tests, with BERTH_SERVER and BERTH_TOKEN_FILE naming a real server."""

import asyncio
import inspect
import socket
import time
import unittest
from datetime import timedelta

import grpc

import berth
from berth import v1

GPU = "nvidia.com/gpu"


def node(name):
    return {"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"pods": "10", GPU: "8"}}}


def workers(count):
    return berth.pod_set("worker", count, {GPU: 8}, run_time=timedelta(hours=1))


class Sync(unittest.TestCase):
    def setUp(self):
        self.client = self.enterContext(berth.Client(cluster=f"{hash(self.id()) % 10**9}"))
        self.client.apply(node("a"))

    def test_the_name_of_a_job_that_succeeded_is_refused_until_it_is_released(self):
        job = self.client.submit("once", workers(1))
        self.client.report(job, "succeeded")
        with self.assertRaisesRegex(berth.Error, "already succeeded"):
            self.client.submit("once", workers(1))
        self.client.call(v1.ReleaseRequest(cluster=self.client.cluster, groups=["once"]), v1.ReleaseResponse)
        self.assertEqual(len(self.client.wait(self.client.submit("once", workers(1)), timeout=30)), 1)

    def test_a_mistyped_choice_lists_the_valid_ones(self):
        with self.assertRaisesRegex(ValueError, "started, succeeded, failed"):
            self.client.report("pod/default/a", "done")

    def test_a_gang_waits_is_diagnosed_starts_and_is_counted(self):
        job = self.client.submit("ml/train", workers(2))
        with self.assertRaises(TimeoutError):
            self.client.wait(job, timeout=0.2)
        self.assertEqual(self.client.diagnose(job).members_fit, 1)
        self.client.apply(node("b"))
        nodes = self.client.wait(job, timeout=30)
        self.assertEqual(
            (sorted(nodes), sorted(nodes.values())), (["ml/train-worker-0", "ml/train-worker-1"], ["a", "b"])
        )
        self.assertEqual(self.client.explain("ml/train-worker-0").decision.node, nodes["ml/train-worker-0"])
        self.client.report(job, "started")
        self.client.report(job, "succeeded")
        [row] = self.client.usage("namespace", since=timedelta(hours=1))
        self.assertEqual((row.namespace, row.runs), ("ml", 2))
        with self.assertRaisesRegex(berth.Error, "has ended"):
            self.client.wait(job)

    def test_a_watch_gives_what_was_decided_in_order(self):
        pod = {"kind": "Pod", "metadata": {"name": "lone"}, "spec": {"containers": [{}]}}
        self.client.schedule(pod)
        self.assertEqual(self.client.wait("pod/default/lone"), {"default/lone": "a"})
        self.client.report("pod/default/lone", "succeeded")
        news = self.client.watch(from_start=True, timeout=30)
        self.assertEqual([next(news).outcome, next(news).outcome], [v1.OUTCOME_PLACED, v1.OUTCOME_RELEASED])

    def test_a_request_id_makes_a_submission_happen_once(self):
        job = self.client.submit("once", workers(2), request_id=self.client.cluster)
        self.client.cancel(job)
        self.client.submit("once", workers(2), request_id=self.client.cluster)
        self.assertEqual(
            list(self.client.call(v1.ListPodsRequest(cluster=self.client.cluster), v1.ListPodsResponse).pods), []
        )

    def test_a_read_gets_no_request_id_although_it_has_the_field(self):
        self.client.submit("found", workers(1))
        history = self.client.call(v1.ListDecisionsRequest(cluster=self.client.cluster), v1.ListDecisionsResponse)
        self.assertEqual(len(history.decisions), 1)

    def test_bad_input_is_an_error_that_names_the_field(self):
        with self.assertRaisesRegex(berth.Error, r"pod_sets\[0\].count") as caught:
            self.client.submit("empty", workers(0), minimum=1)
        self.assertEqual(
            (caught.exception.code, caught.exception.is_transient), (grpc.StatusCode.INVALID_ARGUMENT, False)
        )
        with self.assertRaisesRegex(ValueError, "podgroup/NAMESPACE/NAME"):
            self.client.wait("train")
        with self.assertRaisesRegex(TypeError, "ListPodsResponse"):
            self.client.call(v1.ListPodsRequest(), v1.GetPodResponse)

    def test_a_server_that_is_gone_is_given_up_on(self):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            began = time.monotonic()
            with berth.Client(f"127.0.0.1:{unused.getsockname()[1]}", retry_for=0.3) as client:
                with self.assertRaises(berth.Error) as caught:
                    client.apply(node("a"))
        self.assertTrue(caught.exception.is_transient)
        self.assertGreaterEqual(time.monotonic() - began, 0.3)


class Async(unittest.IsolatedAsyncioTestCase):
    async def test_a_wait_ends_with_a_placement_or_with_a_cancel(self):
        async with berth.AsyncClient(cluster="async") as client:
            await client.apply(node("a"))
            jobs = [await client.submit(name, workers(count)) for name, count in (("fits", 2), ("never", 9))]
            fits, never = (asyncio.create_task(client.wait(job, timeout=30)) for job in jobs)
            with self.assertRaises(TimeoutError):
                await client.wait(jobs[0], timeout=0.2)
            await client.apply(node("b"))
            self.assertEqual(len(await fits), 2)
            await client.cancel(jobs[1])
            with self.assertRaises(berth.Error) as caught:
                await never
            self.assertEqual(caught.exception.code, grpc.StatusCode.NOT_FOUND)

    def test_both_clients_have_the_same_methods(self):
        def methods(client):
            public = (name for name in vars(client) if name == "__init__" or not name.startswith("_"))
            return {name: inspect.signature(getattr(client, name)).parameters for name in public}

        self.assertEqual(methods(berth.AsyncClient), methods(berth.Client))
