// What a plan sees of AWS. Only `--aws` opens the way to a real account.
import { Table } from "../../shared/aws/table.ts";
import { json, LOCAL_CREDENTIALS, refusal } from "../local/call.ts";
import { Gateway } from "../local/gateway.ts";

const ADVICE = "outboard plan reads nothing from AWS unless you add --aws";

/** Gives every AWS client of this process made-up credentials, and a table that is empty. */
export async function withoutAws(tableName: string): Promise<{ table: Table } & Disposable> {
  const gateway = new Gateway((call) =>
    call.caller === "table" ? json({ Items: [], Responses: {} }) : refusal(call, "AccessDenied", ADVICE, 403),
  );
  await gateway.start();
  const { env } = process;
  for (const name of ["AWS_PROFILE", "AWS_SESSION_TOKEN"]) delete env[name];
  env.AWS_ACCESS_KEY_ID = LOCAL_CREDENTIALS.accessKeyId;
  env.AWS_SECRET_ACCESS_KEY = LOCAL_CREDENTIALS.secretAccessKey;
  env.AWS_REGION ??= "us-east-1";
  env.AWS_ENDPOINT_URL ??= gateway.endpoint("controller");
  const table = new Table(tableName, { endpoint: gateway.endpoint("table") });
  return { table, [Symbol.dispose]: () => gateway.stop() };
}
