//go:build containers

package deploy

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestShippedArchive(t *testing.T) {
	dir := t.TempDir()
	chartDir, err := filepath.Abs("testdata/chart")
	testkit.Check(t, err)
	t.Setenv("ARGOCD_CHART", chartDir)
	stock := with(t, unmodifiedArgoCD)
	output(t, makeCommand("dist", "DIST="+dir, "IMAGE="+releasedImage, "DIST_PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH))
	t.Chdir(dir)

	name := fmt.Sprintf("splitproxy_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
	verified := output(t, exec.Command(testkit.Program(t, "sha256sum", "coreutils"), "-c", "splitproxy_"+version+"_checksums.txt"))
	equal(t, "checksums", verified, name+".tar.gz: OK\nargo-cd-values.yaml: OK")
	output(t, exec.Command("tar", "-xzf", name+".tar.gz"))

	wantText(t, output(t, exec.Command(name+"/splitproxy", "--version")), version)
	testDemo(t, name+"/splitproxy")
	wantReleasedImage(t, stock, dir, name+"/deploy/kustomize/components/%s")
	byHelm := parse(t, chart(t, "", "--values=argo-cd-values.yaml"))
	equal(t, "image in the Helm values", byHelm.pods(t)["argocd-server"].sidecar(t).Image, releasedImage)
	wantText(t, output(t, exec.Command("helm", "template", name+"/deploy/helm/monitoring")), "SplitproxyBackendDown")
}

func testDemo(t *testing.T, binary string) {
	for _, port := range []string{"LISTEN", "WEB_LISTEN", "ADMIN_LISTEN"} {
		t.Setenv("SPLITPROXY_"+port, "127.0.0.1:0")
	}
	demo := exec.CommandContext(testkit.Context(t), binary, "demo")
	var stderr strings.Builder
	demo.Stderr = &stderr
	stdout, err := demo.StdoutPipe()
	testkit.Check(t, err)
	testkit.StartChild(t, demo)

	toured := false
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.Contains(lines.Text(), "Press Ctrl-C") {
			toured = true
			testkit.Check(t, demo.Process.Signal(os.Interrupt))
		}
	}
	if err := demo.Wait(); err != nil || !toured {
		t.Errorf("finished its tour: %v, exit: %v\n%s", toured, err, &stderr)
	}
}
