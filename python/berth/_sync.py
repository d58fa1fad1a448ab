"""The client for threads."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import Self

import grpc
from google.protobuf.message import Message

from berth import _requests, v1
from berth._calls import Call, Connection, Deadline, File, Reply, error_of, log_warnings, watch_ended
from berth._requests import Dimension, Event, Manifest


class Client:
    """Talks to one cluster of a Berth. A call is repeated for `retry_for` seconds, and takes effect only once."""

    def __init__(
        self,
        server: str | None = None,
        *,
        cluster: str = "default",
        token: str | None = None,
        token_file: File | None = None,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        retry_for: float = 20.0,
    ) -> None:
        self.cluster, self._retry_for = cluster, retry_for
        self._connection = to = Connection(server, token, token_file, tls_ca, tls_cert, tls_key)
        if tls := to.tls():
            self._channel = grpc.secure_channel(to.address(), tls, to.options())
        else:
            self._channel = grpc.insecure_channel(to.address(), to.options())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def call(self, request: Message, reply: type[Reply], *, timeout: float | None = None) -> Reply:
        """Makes any unary call of the contract. `timeout` is for each try."""
        call = Call(request, reply, self._retry_for)
        send = self._channel.unary_unary(call.path, type(request).SerializeToString, reply.FromString)
        while True:
            try:
                answer: Reply = send(call.request, timeout=timeout, metadata=self._connection.metadata())
            except grpc.RpcError as failure:
                time.sleep(call.pause_after(error_of(failure)))
            else:
                log_warnings(answer)
                return answer

    def apply(self, *manifests: Manifest) -> v1.ApplyResponse:
        """Stores nodes, queues and other objects."""
        request = v1.ApplyRequest(cluster=self.cluster, manifests=_requests.manifests(manifests))
        return self.call(request, v1.ApplyResponse)

    def schedule(self, *manifests: Manifest, queue: bool = False, dry_run: bool = False) -> v1.ScheduleResponse:
        """Decides the pods of manifests, such as a JobSet. With `queue`, what is not placed waits."""
        files = _requests.manifests(manifests)
        request = v1.ScheduleRequest(cluster=self.cluster, manifests=files, queue=queue, dry_run=dry_run)
        return self.call(request, v1.ScheduleResponse)

    def submit(
        self,
        name: str,
        *pod_sets: v1.PodSet,
        queue: str | None = None,
        priority: int | None = None,
        minimum: int | None = None,
        within: str | None = None,
        request_id: str = "",
    ) -> str:
        """Queues a gang named `namespace/name`, and gives its job.

        It needs all its members unless `minimum` says otherwise, and stays `within` one domain of that node label.
        A `request_id` of your own makes it happen once even across restarts of this process.
        """
        job, request = _requests.submission(self.cluster, name, pod_sets, queue, priority, minimum, within, request_id)
        _requests.check_submitted(job, self.call(request, v1.ScheduleResponse))
        return job

    def wait(self, job: str, *, timeout: float | None = None) -> dict[str, str]:
        """Waits until the job may start, and gives each placed pod's node. Raises TimeoutError after `timeout`."""
        deadline, (_, key) = Deadline(timeout), _requests.split(job)
        while True:
            first = self.call(v1.ListPodsRequest(cluster=self.cluster, page_size=1), v1.ListPodsResponse)
            if nodes := self._placement(job):
                return nodes
            news = self.watch(first.cursor, outcomes=_requests.WAIT_OUTCOMES, timeout=deadline.left())
            with closing(news):
                for decision in news:
                    if key in (decision.pod, decision.group):
                        break

    def _placement(self, job: str) -> dict[str, str] | None:
        is_gang, key = _requests.split(job)
        if not is_gang:
            lone = self.call(v1.GetPodRequest(cluster=self.cluster, pod=key), v1.GetPodResponse)
            return _requests.placement(job, [lone.pod], 1)
        group = self.call(v1.GetPodGroupRequest(cluster=self.cluster, group=key), v1.GetPodGroupResponse)
        request, pods = v1.ListPodsRequest(cluster=self.cluster, group=key, page_size=1000), list[v1.Pod]()
        while True:
            page = self.call(request, v1.ListPodsResponse)
            pods.extend(page.pods)
            request.page_token = page.next_page_token
            if not request.page_token:
                return _requests.placement(job, pods, group.pod_group.spec.min_member)

    def report(self, job: str, event: Event, *, node: str = "") -> v1.ReportJobResponse:
        """Says that a job, or one member of a gang, has started or ended. An evicted pod has `failed`."""
        return self.call(_requests.report(self.cluster, job, event, node), v1.ReportJobResponse)

    def cancel(self, job: str) -> v1.CancelJobResponse:
        return self.call(v1.CancelJobRequest(cluster=self.cluster, job=job), v1.CancelJobResponse)

    def watch(
        self,
        cursor: str = "",
        *,
        outcomes: Sequence[v1.Outcome] = (),
        from_start: bool = False,
        timeout: float | None = None,
    ) -> Generator[v1.Decision, None, None]:
        """The decisions after `cursor`, or from now, without gaps or repeats across failovers.

        By default they are placements, nominations, evictions, releases and expiries.
        """
        request = v1.WatchPlacementsRequest(cluster=self.cluster, cursor=cursor, outcomes=outcomes)
        request.from_start = from_start
        call, deadline = Call(request, v1.WatchPlacementsResponse, self._retry_for), Deadline(timeout)
        start = self._channel.unary_stream(
            call.path, v1.WatchPlacementsRequest.SerializeToString, v1.WatchPlacementsResponse.FromString
        )
        while True:
            credentials = self._connection.metadata()
            stream = start(request, timeout=deadline.left(), metadata=credentials)
            try:
                for response in stream:
                    request.cursor, request.from_start = response.cursor, False
                    call.succeed()
                    yield from response.decisions
                error = watch_ended()
            except grpc.RpcError as failure:
                error = error_of(failure)
            finally:
                stream.cancel()
            if timeout is not None and (error.code == grpc.StatusCode.DEADLINE_EXCEEDED or not deadline.left()):
                raise TimeoutError("the time to wait for Berth's decisions is up")
            # The server ends a stream whose token is withdrawn, and the file may have the next one by then.
            if error.code == grpc.StatusCode.UNAUTHENTICATED and self._connection.metadata() != credentials:
                continue
            time.sleep(call.pause_after(error))

    def diagnose(self, job: str) -> v1.Diagnosis:
        """Why a job waits, what would help, and when it is expected to start."""
        request = v1.DiagnoseRequest(cluster=self.cluster, job=job, with_estimate=True)
        return self.call(request, v1.DiagnoseResponse).diagnosis

    def explain(self, pod: str, *, node: str = "") -> v1.ExplainResponse:
        """Every node's verdict in the latest decision about a pod, named `namespace/name`."""
        return self.call(v1.ExplainRequest(cluster=self.cluster, pod=pod, node=node), v1.ExplainResponse)

    def usage(
        self, *by: Dimension, since: datetime | timedelta | None = None, until: datetime | None = None
    ) -> list[v1.Usage]:
        """Resource-hours, waits and evictions, with a row for each combination of `by`."""
        return list(self.call(_requests.usage(self.cluster, by, since, until), v1.GetUsageResponse).rows)
