// Runs the statements on stdin, a JSON list, in one ClickHouse session that lives in the given
// folder, and prints each one's rows as a JSON list of lists.
const fs = require("node:fs");
const { Session } = require("chdb");

const session = new Session(process.argv[2]);
const results = JSON.parse(fs.readFileSync(0, "utf8")).map((statement) =>
  session.query(statement, "JSONEachRow").split("\n").filter(Boolean).map((line) => JSON.parse(line)),
);
fs.writeFileSync(1, JSON.stringify(results));
session.cleanup();
