import { mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { request } from "undici";
import { packagePath } from "../root.ts";
import { dynamoDbClassPath, dynamoDbLocal, java } from "../toolchain/tools.mjs";
import { freePort } from "./ports.ts";
import { Child } from "./processes.ts";

export interface DynamoDb {
  url: string;
  stop(): Promise<void>;
}

/** DynamoDB Local on loopback, in memory unless given a folder. */
export async function startDynamoDb(stateDir?: string): Promise<DynamoDb> {
  const home = dynamoDbLocal();
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  if (stateDir) mkdirSync(stateDir, { recursive: true });
  const jvm = [
    "-XX:+UseSerialGC",
    "-Xmn128m",
    "-XX:TieredStopAtLevel=1",
    `-Djava.library.path=${join(home, "DynamoDBLocal_lib")}`,
  ];
  const storage = stateDir ? ["-dbPath", stateDir] : ["-inMemory"];
  const flags = ["-port", String(port), "-sharedDb", "-disableTelemetry", ...storage];
  const classPath = dynamoDbClassPath(packagePath("infra/local/DynamoDbOnLoopback.java"));
  const args = [...jvm, "-cp", classPath, "DynamoDbOnLoopback", ...flags];
  // With -disableTelemetry alone, it still calls AWS as it starts.
  const env = { ...process.env, DDB_LOCAL_TELEMETRY: "0" };
  const child = new Child("DynamoDB Local", java(), args, { cwd: tmpdir(), env });
  await child.ready(async () => (await request(url)).body.dump());
  return { url, stop: () => child.stop() };
}
