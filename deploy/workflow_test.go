package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const workflows = "../.github/workflows/"

func TestActionlintAcceptsTheWorkflows(t *testing.T) {
	files, err := filepath.Glob(workflows + "*.yaml")
	testkit.Check(t, err)
	for _, file := range files {
		_, err := os.Stat(file) // so that go test sees it change
		testkit.Check(t, err)
	}
	output(t, exec.Command(testkit.Program(t, "actionlint", "actionlint from conda-forge"), files...))
}

// The workflow's own make commands are run, but make only prints what they would do.
func TestAReleaseIsNamedForItsRepositoryAndTag(t *testing.T) {
	var workflow struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}
	text, err := os.ReadFile(workflows + "release.yaml")
	testkit.Check(t, err)
	testkit.Check(t, yaml.Unmarshal(text, &workflow))

	var plan strings.Builder
	for _, step := range workflow.Jobs["publish"].Steps {
		if arguments, ok := strings.CutPrefix(step.Run, "make "); ok {
			cmd := exec.Command(testkit.Program(t, "bash", "bash"), "-c", "make -C .. --dry-run "+arguments)
			cmd.Env = append(os.Environ(), "MAKEFLAGS=", "VERSION=v1.2.3", "GITHUB_REPOSITORY=Some-One/Fork")
			plan.WriteString(output(t, cmd))
		}
	}
	for _, want := range []string{
		"--platform linux/amd64,linux/arm64 --push -t ghcr.io/some-one/fork:v1.2.3 --build-arg VERSION=v1.2.3",
		"splitproxy_v1.2.3_checksums.txt",
	} {
		if !strings.Contains(plan.String(), want) {
			t.Errorf("want %q in:\n%s", want, &plan)
		}
	}
}
