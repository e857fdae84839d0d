#!/usr/bin/env node
import { launch } from "../infra/toolchain/node24.mjs";

await launch(new URL("../dist/cli/main.js", import.meta.url));
