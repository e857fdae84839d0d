#!/usr/bin/env node
import { launch } from "./toolchain/node24.mjs";

await launch(new URL("../dist/infra/app.js", import.meta.url));
