// Prints, for each report named, the milliseconds from opening it until its first screen is drawn.

import { launch, openReport, watchedPage } from "./browser.js";

const browser = await launch();
const { page, faults } = await watchedPage(browser);
for (const path of process.argv.slice(2)) {
  await openReport(page, path);
  console.log(await page.evaluate(() => performance.now()));
}
await browser.close();
if (faults.length) throw new Error(faults.join("\n"));
