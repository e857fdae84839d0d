import { mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { request } from "undici";
import { dynamoDbLocal, java } from "../toolchain/tools.mjs";
import { freePort } from "./ports.ts";
import { Child } from "./processes.ts";

export interface DynamoDb {
  url: string;
  stop(): Promise<void>;
}

/** DynamoDB Local, in memory unless given a folder. It listens on every interface, and has no flag against that. */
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
  const args = [...jvm, "-jar", join(home, "DynamoDBLocal.jar"), ...flags];
  const child = new Child("DynamoDB Local", java(), args, { cwd: tmpdir() });
  await child.ready(async () => (await request(url)).body.dump());
  return { url, stop: () => child.stop() };
}
