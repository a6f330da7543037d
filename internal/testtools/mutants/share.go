package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"
)

// switchVariable names the environment variable that holds the id of the mutant to switch on.
const switchVariable = "SLUICE_MUTANT"

// switchFile is added to each package that has mutants in a shared build.
const switchFile = `package %s

import (
	"os"
	"strconv"
)

var plantedMutant, _ = strconv.Atoi(os.Getenv("` + switchVariable + `"))
`

// outline is a Go file, cut at the bodies of its functions.
type outline struct {
	pkg   string
	funcs []function
	tail  string // what follows the last body
}

type function struct {
	head string // all from the previous body up to this one
	body string // within the braces
	line int    // of the opening brace
	call string // a statement that runs another body in this one's place is call + body + end
	end  string
}

func outlineOf(text string) (outline, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", text, parser.SkipObjectResolution)
	if err != nil {
		return outline{}, err
	}
	between := func(from, to token.Pos) string { return text[from-file.FileStart : to-file.FileStart] }
	o, done := outline{pkg: file.Name.Name}, file.FileStart
	for _, decl := range file.Decls {
		d, ok := decl.(*ast.FuncDecl)
		if !ok || d.Body == nil {
			continue
		}
		f := function{
			head: between(done, d.Body.Lbrace+1),
			body: between(d.Body.Lbrace+1, d.Body.Rbrace),
			line: files.Position(d.Body.Lbrace).Line,
			call: "func()" + between(d.Type.Params.End(), d.Body.Lbrace+1),
		}
		if d.Type.Results.NumFields() > 0 {
			f.call, f.end = "return "+f.call, "}()"
		} else {
			f.end = "}(); return"
		}
		// A function literal that declares the same names gives a body the scope that it had, for := and for labels.
		for _, field := range slices.Concat(cmp.Or(d.Recv, &ast.FieldList{}).List, d.Type.Params.List) {
			for _, name := range field.Names {
				if name.Name != "_" {
					f.call += fmt.Sprintf("%s := %[1]s; _ = %[1]s; ", name)
				}
			}
		}
		o.funcs, done = append(o.funcs, f), d.Body.Rbrace
	}
	o.tail = between(done, file.FileEnd)
	return o, nil
}

// canShare reports whether mutated differs from o only in bodies that work as well one call deeper, which recover does not.
func (o outline) canShare(mutated outline) bool {
	if o.tail != mutated.tail || len(o.funcs) != len(mutated.funcs) {
		return false
	}
	for i, f := range mutated.funcs {
		if f.head != o.funcs[i].head || f.body != o.funcs[i].body && strings.Contains(f.body, "recover()") {
			return false
		}
	}
	return true
}

// with returns the file at path with all the bugs in it, each behind a test of the switch.
// Line directives make the compiler blame a bug's errors on its label.
func (o outline) with(path string, bugs []*bug) string {
	var text strings.Builder
	for i, f := range o.funcs {
		text.WriteString(f.head)
		for _, b := range bugs {
			if body := b.outline.funcs[i].body; body != f.body {
				fmt.Fprintf(&text, "/*line %s:%d*/ if plantedMutant == %d { %s%s%s }; /*line %s:%[2]d*/", b.label(), f.line, b.id, f.call, body, f.end, path)
			}
		}
		text.WriteString(f.body)
	}
	return text.String() + o.tail
}
