// Runs the statements on stdin, a JSON list, in one ClickHouse database that lives in the given
// folder, and prints each one's rows as a JSON list of lists.
const fs = require("node:fs");
const { Session } = require("chdb");

const db = new Session(process.argv[2]);
const results = JSON.parse(fs.readFileSync(0, "utf8")).map((statement) =>
  db.query(statement, "JSONEachRow").split("\n").filter(Boolean).map((line) => JSON.parse(line)),
);
fs.writeFileSync(1, JSON.stringify(results));
db.cleanup();
