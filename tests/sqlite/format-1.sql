-- A state file in format 1. Every later release has to open it whole.
BEGIN TRANSACTION;
CREATE TABLE alerts (number INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "alerts" VALUES(1,'{"eventId":"21ae433208e9-3","service":"web","id":"gone","state":"down","previous":"up","address":null,"meta":{},"ttl":5,"stale":null,"conflict":false,"time":1100.000}');
CREATE TABLE hooks (hook TEXT PRIMARY KEY, delivered INTEGER NOT NULL);
CREATE TABLE members (
    service TEXT NOT NULL,
    id TEXT NOT NULL,
    address TEXT,
    meta TEXT NOT NULL,
    ttl NUMERIC NOT NULL CHECK (ttl > 0),
    stale NUMERIC,
    state TEXT NOT NULL CHECK (state = 'up' OR state = 'stale' OR state = 'down'),
    heard REAL,      -- epoch seconds; NULL: its ttl starts afresh with the daemon
    session INTEGER, -- pings on this connection count as hearing it too
    PRIMARY KEY (service, id)
) WITHOUT ROWID;
INSERT INTO "members" VALUES('web','cron',NULL,'{}',86400,NULL,'up',1000.0,1);
INSERT INTO "members" VALUES('web','gone',NULL,'{}',5,NULL,'down',1000.0,NULL);
INSERT INTO "members" VALUES('web','é','[::1]:80','{"zone":"a"}',30,20,'up',NULL,NULL);
CREATE TABLE sessions (number INTEGER PRIMARY KEY, pinged REAL NOT NULL);
INSERT INTO "sessions" VALUES(1,1500.0);
COMMIT;
PRAGMA application_id = 1751282807;
PRAGMA user_version = 1;
