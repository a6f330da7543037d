//go:build integration

package browser

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestATenantIsFoundAndSkippedWhileItsRecordsArrive(t *testing.T) {
	t.Parallel()
	s, b := newService(t, "tenant"), newTab(t)
	produce := func(tenant string, n int) {
		records := make([]*kgo.Record, n)
		for i := range records {
			records[i] = &kgo.Record{Topic: "orders", Partition: int32(i % 3), Key: fmt.Append(nil, "bad-", i), Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte(tenant)}}}
		}
		must(t, s.client.ProduceSync(t.Context(), records...).FirstErr())
	}
	const rows = `document.querySelectorAll("#tenants tbody tr").length`
	b.onDesktop()
	b.do(chromedp.Navigate(s.url + "?list=tenants"))
	produce(markup, 40)
	for i := range 27 {
		produce(fmt.Sprint("shop-", i), 1)
		s.produce(0, "good") // or so many failures in a row would be an outage
	}
	b.await(says("matches", "1–25 of 28") + "&&" + says("remaining", "67") + "&&" + says("tenants", markup))
	b.want(`!document.querySelector("main img")`)
	b.photograph("tenants")
	b.click("#next")
	b.await(says("matches", "26–28 of 28") + "&&" + rows + "== 3")

	b.onPhone()
	b.click("#search")
	b.do(chromedp.KeyEvent("img down"))
	b.enter()
	b.await(says("matches", "1 of 1 found") + "&&" + rows + "== 1")
	b.want(`document.documentElement.scrollWidth <= 360`)
	b.click("#tenants [value=skip]")
	b.await(`dialog.open && ` + says("confirm", "Skip all 40 records"))
	b.want(`!document.querySelector("dialog img")`)
	b.photograph("tenant-confirm-phone")
	produce(markup, 10)
	b.await(says("remaining", "77"))
	b.click("#confirm [value=skip-tenant]")
	b.await(says("notice", "Skipped 40 records of the tenant") + "&&" + says("remaining", "37"))
	b.photograph("tenants-phone")

	s.mended.Store(true)
	b.await(find("#tenants [value=retry-tenant]") + `.ariaDisabled == "false"`)
	b.click("#tenants [value=retry-tenant]")
	b.await(says("remaining", "27"))
	if skipped := s.Stats().Skipped; skipped != 40 {
		t.Errorf("%d records are skipped, want 40", skipped)
	}
}
