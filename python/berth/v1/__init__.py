"""Every message and enum of the contract, such as `v1.ScheduleRequest`."""

from berth.v1.audit_service_pb2 import *  # noqa: F403
from berth.v1.cluster_service_pb2 import *  # noqa: F403
from berth.v1.decision_pb2 import *  # noqa: F403
from berth.v1.fleet_service_pb2 import *  # noqa: F403
from berth.v1.job_service_pb2 import *  # noqa: F403
from berth.v1.objects_pb2 import *  # noqa: F403
from berth.v1.pod_group_service_pb2 import *  # noqa: F403
from berth.v1.profile_service_pb2 import *  # noqa: F403
from berth.v1.queue_service_pb2 import *  # noqa: F403
from berth.v1.scheduler_service_pb2 import *  # noqa: F403
from berth.v1.usage_service_pb2 import *  # noqa: F403
