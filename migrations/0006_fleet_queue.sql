-- A request is 'waiting' or 'suspended' while no cluster has its jobs, and 'held' while they wait in one that holds room
-- for them. Once it is 'sent' it has left the queue, and its row is kept only so that it can go to another cluster.
ALTER TABLE berth.fleet_queue ADD standing text NOT NULL DEFAULT 'waiting', ADD cluster text COLLATE "C";

-- The order in which the fleet queue is listed. The priority is negated so that a page is one range.
CREATE INDEX fleet_queue_in_order ON berth.fleet_queue ((-priority::bigint), since, (jobs[1])) WHERE standing <> 'sent';
CREATE INDEX fleet_queue_by_cluster ON berth.fleet_queue (cluster) WHERE cluster IS NOT NULL;

-- One row for each queue whose limit spans clusters. The transaction that sends one of its jobs to a cluster replaces
-- the token that was read before the queue's use was added up, so of two rivals only one commits.
CREATE TABLE berth.fleet_limits (
    queue text COLLATE "C" PRIMARY KEY,
    token bigint NOT NULL
);
