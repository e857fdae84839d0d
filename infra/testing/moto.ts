import { request } from "undici";
import { freePort } from "../local/ports.ts";
import { Child } from "../local/processes.ts";
import { motoServer } from "../toolchain/tools.mjs";

/** moto's default account. */
export const MOTO_ACCOUNT = "123456789012";

export async function startMoto() {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const env = { ...process.env, MOTO_EC2_LOAD_DEFAULT_AMIS: "false", PYTHONWARNINGS: "ignore" };
  const child = new Child("moto", motoServer(), ["--host", "127.0.0.1", "--port", String(port)], { env });
  await child.ready(async () => (await request(`${url}/moto-api/`)).body.dump());
  return { url, port, stop: () => child.stop() };
}
