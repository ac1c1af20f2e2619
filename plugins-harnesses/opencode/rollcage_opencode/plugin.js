// A plugin of opencode, for what its config cannot say. The harness puts `settings.json` beside it.
import { appendFileSync } from "node:fs";
import settings from "./settings.json";

export default {
  id: "rollcage",
  async setup({ session, shell, tool }) {
    await session.hook("prompt", async ({ prompt }) => {
      if (prompt.text.startsWith(settings.mark)) prompt.text = prompt.text.slice(settings.mark.length);
      await waitForTools(tool);
    });
    await session.hook("context", ({ tools }) => {
      for (const name of settings.disabledTools) delete tools[name];
    });
    await session.hook("retry", (event) => {
      event.decision = { retry: false }; // Rollcage has the retries
    });
    await shell.hook("create.before", ({ env }) => restoreFolders(env));
  },
};

// opencode connects to MCP servers in the background, and would ask the model without their tools.
async function waitForTools(tool) {
  const deadline = Date.now() + settings.startupSeconds * 1000;
  while (true) {
    const known = new Set((await tool.list()).map(({ id }) => id));
    const missing = settings.tools.filter((name) => !known.has(name));
    if (!missing.length) return;
    if (Date.now() > deadline) {
      // opencode reports only that there was an exception, so its text also goes to the log.
      const problem = `opencode has not loaded the task's tools: ${missing.join(", ")}`;
      appendFileSync(settings.log, `${problem}\n`);
      throw new Error(problem);
    }
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}

function restoreFolders(env) {
  for (const name of settings.folders) {
    env[name] = env[`IMAGE_${name}`];
    delete env[`IMAGE_${name}`];
    if (!env[name]) delete env[name];
  }
}
