package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Copies describes visibility records that are copied from a real run's, inside the store. They
// can be listed and counted, and that is all: the server has no such runs, and need not have the versions.
type Copies struct {
	Of Execution
	// Versions get Each records in turn, so those of the last are the newest.
	Versions []Version
	Each     int
	Closed   bool
	// Unversioned makes them runs that plain workers began a day ago, on a queue of their own. Only PostgreSQL takes those.
	Unversioned bool
}

// Records is the visibility store of a stack, for a program that has the server to itself.
type Records struct {
	n      *Namespace
	copied int
}

// Records returns the store. The dev server's cannot be reached.
func (n *Namespace) Records() *Records {
	n.t.Helper()
	if n.Server().Store == SQLite {
		n.t.Fatalf("this needs PostgreSQL or OpenSearch: set %s", stackEnv)
	}
	return &Records{n: n}
}

const (
	// A copy's run ID is this and its number, which also says how many copyIntervals after the original it started.
	copyPrefix   = "00000000-0000-4000-8000-"
	copyInterval = 10 * time.Microsecond
	// A batch's versions must fit in one argument of psql.
	batchRecords, batchVersions = 20_000, 400
)

// Add stores the copies, and returns once queries show them and the store is at rest.
func (r *Records) Add(all ...Copies) {
	r.n.t.Helper()
	each := func(store func(c Copies, first, from, to int) error) error {
		for _, c := range all {
			total := c.Each * len(c.Versions)
			batch := min(batchRecords, batchVersions*c.Each)
			for from := 0; from < total; from += batch {
				if err := store(c, r.copied, from, min(from+batch, total)); err != nil {
					return err
				}
			}
			r.copied += total
		}
		return nil
	}
	if i := r.n.server.index; i != nil {
		must(r.n.t, errors.Join(each(i.copyRecords), i.openSearch.call(http.MethodPost, i.name+"/_refresh", nil)), "copy visibility records")
		return
	}
	db := r.database()
	must(r.n.t, db.withoutIndexes(func() error { return each(db.copyRecords) }), "copy visibility records")
}

// Clear removes all copies from PostgreSQL.
func (r *Records) Clear() {
	r.n.t.Helper()
	db := r.database()
	must(r.n.t, db.withoutIndexes(func() error {
		return errors.Join(db.exec("DELETE FROM executions_visibility WHERE run_id LIKE '"+copyPrefix+"%'"), db.exec("VACUUM FULL executions_visibility"))
	}), "remove the copied visibility records")
}

// Buffers returns how many buffers PostgreSQL touched, cached or not, to plan and answer visibility queries during f.
func (r *Records) Buffers(f func()) int {
	r.n.t.Helper()
	db := r.database()
	must(r.n.t, db.exec("CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()"), "reset the statistics")
	f()
	sum, err := db.query(`SELECT coalesce(sum(shared_blks_hit+shared_blks_read), 0) FROM pg_stat_statements WHERE query LIKE 'SELECT % FROM executions_visibility%'`)
	must(r.n.t, err, "read the statistics")
	buffers, err := strconv.Atoi(sum)
	must(r.n.t, err, "read the statistics")
	return buffers
}

func (r *Records) database() database {
	r.n.t.Helper()
	if r.n.Server().Store != PostgreSQL {
		r.n.t.Fatalf("this needs visibility in PostgreSQL")
	}
	return r.n.server.databases[len(r.n.server.databases)-1]
}

func (db database) exec(statement string) error { return db.postgres.exec(db.name, statement) }

func (db database) query(statement string) (string, error) {
	return db.postgres.query(db.name, statement)
}

// withoutIndexes builds the indexes anew after change, which is many times faster than keeping them
// up. It leaves out for good those of the custom attributes, whose names end in a number.
func (db database) withoutIndexes(change func() error) error {
	const indexes = "FROM pg_indexes WHERE tablename='executions_visibility' AND indexname NOT LIKE '%pkey'"
	create, err := db.query("SELECT indexdef " + indexes + " AND indexname !~ '[0-9]$'")
	if err != nil {
		return err
	}
	names, err := db.query("SELECT string_agg(indexname, ',') " + indexes)
	if err != nil {
		return err
	}
	if err := errors.Join(db.exec("DROP INDEX "+names), change()); err != nil {
		return err
	}
	for statement := range strings.Lines(create) {
		if err := db.exec("SET maintenance_work_mem='512MB'; SET max_parallel_maintenance_workers=0; " + statement); err != nil {
			return err
		}
	}
	return db.exec("VACUUM ANALYZE executions_visibility")
}

// copyRecords stores those of the copies from one place up to another, and numbers them all from first.
func (db database) copyRecords(c Copies, first, from, to int) error {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
	status, closeTime := "status", "close_time"
	if c.Closed {
		status, closeTime = "2", "start_time+after"
	}
	queue, due, inherited := "task_queue", "execution_time", "search_attributes"
	if c.Unversioned {
		queue, due, inherited = "'plain'", "start_time-interval '1 day'", "'{}'::jsonb"
	}
	var attributes []map[string]any
	for _, v := range c.Versions[from/c.Each : (to-1)/c.Each+1] {
		if c.Unversioned {
			attributes = append(attributes, map[string]any{"BuildIds": []string{"unversioned"}})
		} else {
			attributes = append(attributes, versionAttributes(v))
		}
	}
	return db.exec(fmt.Sprintf(`WITH original AS MATERIALIZED (SELECT * FROM executions_visibility WHERE run_id=%s LIMIT 1)
		INSERT INTO executions_visibility (namespace_id, run_id, workflow_id, root_run_id, root_workflow_id,
			start_time, execution_time, status, close_time, workflow_type_name, memo, encoding, task_queue, search_attributes)
		SELECT namespace_id, id, 'copy-'||n, id, 'copy-'||n, start_time+after, %s+after, %s, %s,
			workflow_type_name, memo, encoding, %s, %s||(%s::jsonb->(place/%d-%d))
		FROM original, generate_series(%d, %d) place, LATERAL (SELECT place+%d n) numbered,
			LATERAL (SELECT '%s'||lpad(n::text, 12, '0') id, (n+1)*interval '%d microseconds' after) named`,
		quote(c.Of.RunID), due, status, closeTime, queue, inherited, quote(string(sure(json.Marshal(attributes)))), c.Each, from/c.Each,
		from, to-1, first, copyPrefix, copyInterval.Microseconds()))
}

func versionAttributes(v Version) map[string]any {
	return map[string]any{
		"TemporalWorkerDeploymentVersion": v.String(), "TemporalWorkerDeployment": v.Deployment, "BuildIds": []string{"pinned:" + v.String()},
	}
}

func (i *index) copyRecords(c Copies, first, from, to int) error {
	var found struct {
		Source map[string]any `json:"_source"`
	}
	answer, err := i.openSearch.ask(http.MethodGet, i.name+"/_doc/"+c.Of.WorkflowID+"~"+c.Of.RunID, nil)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(answer, &found); err != nil {
		return err
	}
	record := found.Source
	started, err := time.Parse(time.RFC3339Nano, fmt.Sprint(record["StartTime"]))
	if err != nil {
		return err
	}
	var lines bytes.Buffer
	for place := from; place < to; place++ {
		maps.Copy(record, versionAttributes(c.Versions[place/c.Each]))
		n := first + place
		runID, workflowID := fmt.Sprintf("%s%012d", copyPrefix, n), fmt.Sprint("copy-", n)
		record["RunId"], record["RootRunId"], record["WorkflowId"], record["RootWorkflowId"] = runID, runID, workflowID, workflowID
		if record["StartTime"] = started.Add(time.Duration(n+1) * copyInterval); c.Closed {
			record["ExecutionStatus"], record["CloseTime"] = "Completed", record["StartTime"]
		}
		fmt.Fprintf(&lines, "{\"index\":{}}\n%s\n", sure(json.Marshal(record)))
	}
	if answer, err = i.openSearch.ask(http.MethodPost, i.name+"/_bulk?filter_path=items.*.error", lines.Bytes()); err == nil && string(answer) != "{}" {
		return fmt.Errorf("OpenSearch refused records: %.500s", answer)
	}
	return err
}
