package answer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The bounds of a file of expected verdicts.
const maxExpectBytes, maxExpectations = 4 << 20, 20_000

// An expectation is one pair of a file, and what came of it.
type expectation struct {
	Line   int    `json:"line"`
	From   string `json:"from"`
	To     string `json:"to"`
	Expect string `json:"expect"`
	// Got is a verdict, or "error" if the question cannot be answered.
	Got    string `json:"got"`
	Met    bool   `json:"met"`
	Reason string `json:"reason"`

	question *ambitv1.CanQuestion
}

func (a *asker) expect(cmd *cobra.Command, name string) error {
	in := cmd.InOrStdin()
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		in = f
	}
	expectations, err := readExpectations(in)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	var questions []*ambitv1.CanQuestion
	for _, e := range expectations {
		questions = append(questions, e.question)
	}
	answers, err := a.ask(cmd, questions...)
	if err != nil {
		return err
	}
	unmet := 0
	for i, answer := range answers {
		e := &expectations[i]
		if e.Got, e.Reason = reach.Word(answer.GetVerdict()), answer.GetSummary(); answer.GetVerdict() == 0 {
			e.Got, e.Reason = "error", answer.GetError()+answer.GetSummary()
		}
		if e.Met = e.Got == e.Expect; !e.Met {
			unmet++
		}
	}
	a.Warn(cmd)
	err = cmdutil.Print(cmd.OutOrStdout(), a.Output, expectations, func(p *cmdutil.Page) {
		for i, e := range expectations {
			if e.Met {
				continue
			}
			p.Line("%s:%d: %s -> %s: expected %s, got %s", name, e.Line, e.From, e.To, e.Expect, e.Got)
			if answers[i].GetError() != "" || len(answers[i].GetPaths()) == 0 {
				p.Line("  %s", e.Reason)
			}
			shown := 0
			for _, path := range answers[i].GetPaths() {
				if reach.Word(path.GetVerdict()) != e.Expect && shown < 3 {
					shown++
					for _, line := range reach.Lines(path) {
						p.Line("  %s", line)
					}
				}
			}
			p.Gap()
		}
		p.Line("%d of %s met.", len(expectations)-unmet, ask.Counted(len(expectations), "expectation"))
	})
	if err == nil && unmet > 0 {
		return cmdutil.ErrReported
	}
	return err
}

// readExpectations returns one for each pair of a caller and a target.
func readExpectations(in io.Reader) (all []expectation, err error) {
	text, err := io.ReadAll(io.LimitReader(in, maxExpectBytes+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxExpectBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxExpectBytes>>20)
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		list := document.Content[0]
		if list.Kind != yaml.SequenceNode && list.Tag != "!!null" {
			return nil, fmt.Errorf("line %d: it must be a list of items with from, to and expect", list.Line)
		}
		for _, item := range list.Content {
			if all, err = appendItem(all, item); err != nil {
				return nil, fmt.Errorf("line %d: %w", item.Line, err)
			}
		}
	}
	if len(all) == 0 {
		return nil, errors.New("it expects nothing, so it would pass whatever the access")
	}
	return all, nil
}

func appendItem(all []expectation, item *yaml.Node) ([]expectation, error) {
	var fields map[string]names
	if err := item.Decode(&fields); err != nil {
		if problems, ok := errors.AsType[*yaml.TypeError](err); ok && item.Kind == yaml.MappingNode {
			return nil, errors.New(problems.Errors[0])
		}
		return nil, errors.New("an item must be a mapping, in which from and to are names or lists of names")
	}
	for key := range fields {
		if key != "from" && key != "to" && key != "expect" {
			return nil, fmt.Errorf("unknown field %.64q: an item has from, to and expect", key)
		}
	}
	from, to, expect := fields["from"], fields["to"], fields["expect"]
	switch {
	case len(from) == 0 || len(to) == 0 || len(expect) != 1:
		return nil, errors.New("an item needs from, to and one expect")
	case !isVerdict(expect[0]):
		return nil, fmt.Errorf("expect is %.64q, and must be allowed, denied, unreachable, undecided or partial", expect[0])
	case len(all)+len(from)*len(to) > maxExpectations:
		return nil, fmt.Errorf("the file has more than %d pairs", maxExpectations)
	}
	for _, from := range from {
		for _, to := range to {
			q, err := question(from, to)
			if err != nil {
				return nil, err
			}
			all = append(all, expectation{Line: item.Line, From: from, To: to, Expect: expect[0], question: q})
		}
	}
	return all, nil
}

func isVerdict(word string) bool {
	for v := range ambitv1.Verdict_name {
		if v != 0 && reach.Word(ambitv1.Verdict(v)) == word {
			return true
		}
	}
	return false
}

// names is one name, or a list of them.
type names []string

func (n *names) UnmarshalYAML(node *yaml.Node) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		if item.Kind == yaml.AliasNode {
			item = item.Alias
		}
		if item.Kind != yaml.ScalarNode || item.Tag == "!!null" || item.Value == "" || len(item.Value) > reach.MaxName {
			return errors.New("not a name")
		}
		*n = append(*n, item.Value)
	}
	return nil
}
